"""A model that follows a script, behind OpenAI's chat API on loopback.

It numbers its replies in `prompt_tokens`, which every convention reports even without content.
"""

import json
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from tests.support.mocks import on_loopback

FIRST_NUMBER = {"refund_agent": 100, "twin": 200, "triage_agent": 300}
LONG = 40  # lookups, which takes a model call past the SDK's 128 attributes


def decide(messages, tools):
    """Text, or the calls to make."""
    said = json.dumps(messages)
    scenario = re.search(r"swordfish\. \[(\w+)\]", said)[1]
    calls = [call["function"] for m in messages for call in m.get("tool_calls") or ()]
    made = [call["name"] for call in calls]
    results = " ".join(json.dumps(m["content"]) for m in messages if m["role"] == "tool")
    if "order_lookup" not in tools:
        return [(tools[0], {})]
    if scenario == "long" and len(made) < LONG:
        return [("order_lookup", {"order_id": str(1000 + len(made))})]
    if "C-4711" not in results:
        orders = ["7731", "8842"] if scenario == "parallel" else ["7731"]
        return [("order_lookup", {"order_id": order}) for order in orders]
    if scenario == "turns" and "Go ahead" not in said:
        return "I found it. Shall I refund it?"
    if "policy_check" not in made:
        return [("policy_check", {"amount": int(re.search(r"C-4711\D+(\d+)", results)[1])})]
    if scenario == "review" and "8842" not in said:
        return [("order_lookup", {"order_id": "8842"})]
    if "issue_refund" not in made and scenario != "denied":
        return [("issue_refund", {"order_id": "7731", "customer_id": "C-4711"})]
    return "That is all I can do."


def reply_to(request):
    messages = request["messages"]
    tools = [tool["function"]["name"] for tool in request["tools"]]
    turn = sum(message["role"] == "assistant" for message in messages)
    agent = re.search("|".join(FIRST_NUMBER), json.dumps(messages[0]))[0]
    decided = decide(messages, tools)
    message = {"role": "assistant", "content": decided if isinstance(decided, str) else None}
    if not isinstance(decided, str):
        message["tool_calls"] = [
            {
                "index": at,
                "id": f"call_{turn}_{at}",  # the same in every conversation
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for at, (name, arguments) in enumerate(decided)
        ]
    number = FIRST_NUMBER[agent] + turn
    return message, {"prompt_tokens": number, "completion_tokens": 5, "total_tokens": number + 5}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message, usage = reply_to(request)
        end = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        head = {"id": f"reply-{usage['prompt_tokens']}", "created": 1, "model": "mock"}
        if request.get("stream"):
            head["object"], kind = "chat.completion.chunk", "text/event-stream"
            chunks = [
                head | {"choices": [{"index": 0, "delta": message}]},
                head | {"choices": [end | {"delta": {}}]},
                head | {"choices": [], "usage": usage},
            ]
            body = "".join(f"data: {one}\n\n" for one in [*map(json.dumps, chunks), "[DONE]"])
        else:
            head["object"], kind = "chat.completion", "application/json"
            body = json.dumps(head | {"choices": [end | {"message": message}], "usage": usage})
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with on_loopback(_Handler) as address:
        yield f"{address}/v1"
