"""Deriving data flow: the rate of intake, a long conversation, and other people's transcripts."""

import argparse
import json
import os
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any

import httpx
import psutil
import psycopg
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.workload import Workload, peak_mb, workload
from pipeline.audit import Auditor
from pipeline.graph.connection import Graph
from pipeline.limits import within
from pipeline.local import ports
from pipeline.settings.rules import Rule

_ROUNDS, _REQUESTS, _SPANS, _BYTES = 7, 20, 512, 16_000_000
_RULES = "You handle refunds for a shop that sells furniture. Check each one against the policy. "
_READ = "get_reservation_details"
_WRITES = (
    "cancel_reservation",
    *(f"update_reservation_{part}" for part in ("flights", "baggages", "passengers")),
)
Message = dict[str, Any]


class Spans:
    """Turns a transcript in OpenAI's form into the spans of GenAI's conventions."""

    def __init__(self, seed: int) -> None:
        self._chance, self._now = random.Random(seed), time.time_ns()
        self._request, self._count, self._bytes = ExportTraceServiceRequest(), 0, 0
        self._spans = self._request.resource_spans.add().scope_spans.add().spans

    def of(self, messages: list[Message], session: str = "") -> Iterator[bytes]:
        """Yields each request as it fills. A span is named after the place of its message."""
        self.trace, root = self._chance.randbytes(16), self._chance.randbytes(8)
        began, said, asked = self._now, [], {}
        for at, message in enumerate(messages):
            given, written = {}, json.dumps(_parts(message))
            if message["role"] == "assistant":
                asked = {call["id"]: call["function"] for call in message.get("tool_calls") or ()}
                given = {"operation.name": "chat", "request.model": "some-model"}
                given |= {
                    "input.messages": f"[{','.join(said)}]",
                    "output.messages": f"[{written}]",
                }
            elif message["role"] == "tool":
                call = asked[message["tool_call_id"]]
                given = {"operation.name": "execute_tool", "tool.name": call["name"]}
                given |= {"tool.call.id": message["tool_call_id"]}
                given |= {
                    "tool.call.arguments": call["arguments"],
                    "tool.call.result": message["content"],
                }
            said.append(written)
            if given:
                yield from self._add(
                    str(at), self._chance.randbytes(8), root, self._now, given, session
                )
        agent = {"operation.name": "invoke_agent", "agent.name": "desk"}
        yield from self._add("desk", root, b"", began, agent, session)

    def _add(
        self, name: str, id_: bytes, parent: bytes, began: int, given: dict[str, str], session: str
    ) -> Iterator[bytes]:
        span = self._spans.add(trace_id=self.trace, span_id=id_, parent_span_id=parent, name=name)
        span.start_time_unix_nano, span.end_time_unix_nano = began, self._now + 5_000_000
        self._now += 6_000_000
        for key, text in (given | ({"conversation.id": session} if session else {})).items():
            span.attributes.add(key=f"gen_ai.{key}").value.string_value = text
            self._bytes += len(text)
        if len(self._spans) == _SPANS or self._bytes > _BYTES:
            yield self.rest()

    def rest(self) -> bytes:
        body, self._bytes = self._request.SerializeToString(), 0
        del self._spans[:]
        return body


def _parts(message: Message) -> Message:
    parts = [{"type": "text", "content": message["content"]}] if message.get("content") else []
    if message["role"] == "tool":
        parts = [
            {
                "type": "tool_call_response",
                "id": message["tool_call_id"],
                "response": message["content"],
            }
        ]
    calls = message.get("tool_calls") or ()
    parts += [{"type": "tool_call", "id": call["id"], **call["function"]} for call in calls]
    return {"role": message["role"], "parts": parts}


def _turn(id_: str, name: str, arguments: object, result: object) -> list[Message]:
    call = {"id": id_, "function": {"name": name, "arguments": json.dumps(arguments)}}
    answer = {"role": "tool", "tool_call_id": id_, "content": json.dumps(result)}
    return [{"role": "assistant", "tool_calls": [call]}, answer]


def refund(number: int) -> list[Message]:
    """Eight spans: the agent, four calls of the model, and three tools."""
    order, customer = str(100_000 + number), f"C-{number:06}"
    found = {"order_id": order, "customer_id": customer, "amount": 140, "item": "An oak table"}
    return [
        {"role": "system", "content": _RULES * 4},
        {"role": "user", "content": f"The table of order {order} came with a broken leg."},
        *_turn(f"a{number}", "order_lookup", {"order_id": order}, found),
        *_turn(f"b{number}", "policy_check", {"amount": 140}, "allowed"),
        *_turn(f"c{number}", "issue_refund", {"customer_id": customer}, {"id": f"R-{number}"}),
        {"role": "assistant", "content": "I am sorry about the table, and have paid the refund."},
    ]


@contextmanager
def server(load: Workload, tenant: str, checkout: Path) -> Iterator[tuple[Any, psutil.Popen]]:
    """`lineage serve` from this checkout, and a function that sends it a request."""
    port = ports.choose(avoid=())
    token = load.command("token", "create", "--tenant", tenant, "--role", "recorder").output.strip()
    with chdir(checkout):
        process = load.start("serve", "--port", str(port), LINEAGE_RATE_LIMIT="100000")
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/x-protobuf"}
    try:
        within(60, lambda: ports.is_listening(port))
        with httpx.Client(headers=headers, timeout=300, trust_env=False) as client:

            def send(body: bytes) -> None:
                reply = client.post(f"http://127.0.0.1:{port}/v1/traces", content=body)
                if reply.status_code != 200 or reply.content:
                    raise SystemExit(f"The server said {reply.status_code}: {reply.content!r}")

            yield send, process
    finally:
        process.terminate()
        process.wait()


def intake(load: Workload, earlier: Path | None) -> None:
    """An earlier commit gets a database of its own, which it sets up itself."""
    sides = {"now": (load, Path.cwd())}
    if earlier:
        sides["earlier"] = Workload(load.stack, "earlier"), earlier
        with psycopg.connect(load.url, autocommit=True) as postgres:
            postgres.execute("CREATE DATABASE earlier")
        load.wipe()
        with chdir(earlier):
            sides["earlier"][0].command("setup")
    rates = defaultdict(list)
    with ExitStack() as servers:
        started = {}
        for name, (own, checkout) in sides.items():
            with chdir(checkout):
                started[name] = servers.enter_context(server(own, "shop", checkout))
        for turn in range(_ROUNDS + 1):
            spans, flows = (
                Spans(turn),
                range(turn * 10_000, turn * 10_000 + _REQUESTS * _SPANS // 8),
            )
            bodies = [body for n in flows for body in spans.of(refund(n), f"session {n}")]
            for name, (send, _) in [*started.items()][:: 1 if turn % 2 else -1]:
                began = time.perf_counter()
                with ThreadPoolExecutor(2) as pool:
                    list(pool.map(send, bodies))
                if turn:  # the first warms up
                    rates[name].append(len(bodies) * _SPANS / (time.perf_counter() - began))
                sides[name][0].await_debezium()
        for name, (_, process) in started.items():
            print(f"{name}: {_spread(rates[name], ',.0f')} spans/s in {peak_mb([process]):.0f} MB")
    if earlier:
        ratios = [now / then for now, then in zip(rates["now"], rates["earlier"], strict=True)]
        print(f"now ÷ earlier: {_spread(ratios, '.2f')}")


def _spread(figures: list[float], form: str) -> str:
    return f"{statistics.median(figures):{form}} ({min(figures):{form}} to {max(figures):{form}})"


def conversation(load: Workload, turns: int) -> None:
    """One trace, in which every call of the model has all that was said before."""
    messages = [{"role": "user", "content": "Follow the chain."}]
    for n in range(turns):
        messages += _turn("call_0", "next", {"id": f"N-{n:05}"}, {"next": f"N-{n + 1:05}"})
    spans, tenant, seconds, size = Spans(turns), f"long {turns}", 0.0, 0
    with server(load, tenant, Path.cwd()) as (send, process):
        for body in _all(spans, spans.of(messages)):
            began = time.perf_counter()
            send(body)
            seconds, size = seconds + time.perf_counter() - began, size + len(body)
        memory = peak_mb([process])
    links = sum(map(len, _derived(load, tenant).values()))
    print(
        f"{turns:,} turns: {size / 1e6:,.0f} MB in {seconds:.1f} s,",
        f"{size / 1e6 / seconds:.0f} MB/s,",
        f"{memory:.0f} MB of memory, {links / turns:.1f} derived links a turn",
    )


def _all(spans: Spans, bodies: Iterator[bytes]) -> Iterator[bytes]:
    yield from bodies
    yield spans.rest()


def _derived(load: Workload, tenant: str) -> dict[tuple[str, int, str], list[int]]:
    """By flow, place of the effect, and kind: the places of the causes."""
    query = """SELECT effect.correlation_id, effect.summary::int, context ->> 'via',
            cause.summary::int
        FROM lineage.agent_lineage_links l
        JOIN lineage.outcomes cause ON cause.outcome_id = l.source_id
        JOIN lineage.outcomes effect ON effect.outcome_id = l.target_id
        WHERE l.tenant_id = %s AND context ->> 'evidence' = 'observed'"""
    found = defaultdict(list)
    with psycopg.connect(load.url) as postgres:
        for flow, effect, via, cause in postgres.execute(query, [tenant]):
            found[flow, effect, via].append(cause)
    return found


def tau_bench(load: Workload, file: Path) -> None:
    """Checks the links against a plain reading of the transcripts."""
    spans, runs = Spans(0), {}
    with server(load, "tau", Path.cwd()) as (send, _):
        for run in json.loads(file.read_text()):
            for body in spans.of(run["traj"]):
                send(body)
            runs[spans.trace.hex()] = run["traj"]
        send(spans.rest())
    links, checks = _derived(load, "tau"), defaultdict(list)
    for flow, messages in runs.items():
        for at, message in enumerate(messages):
            if message["role"] != "tool":
                continue
            asker = max(n for n in range(at) if messages[n]["role"] == "assistant")
            (call,) = (
                c for c in messages[asker]["tool_calls"] if c["id"] == message["tool_call_id"]
            )
            checks["calls linked to their asker"].append(links[flow, at, "call"] == [asker])
            leaves = [*_leaves(json.loads(call["function"]["arguments"]))]
            held = [messages[cause]["content"].lower() for cause in links[flow, at, "value"]]
            for value in {text for key, text in leaves if key.endswith(("_id", "_number"))}:
                first = next(one for one in messages if value in json.dumps(one).lower())
                if first["role"] == "tool":
                    checks["ids from a result that lead to one"].append(
                        any(value in one for one in held)
                    )
            checks["links by value to a result that held one"] += [
                any(word in one for _, text in leaves for word in _words(text)) for one in held
            ]
    for name, results in checks.items():
        print(f"{name}: {sum(results):,} of {len(results):,}")
    _writes_without_a_read(load, runs)


def _writes_without_a_read(load: Workload, runs: dict[str, list[Message]]) -> None:
    """A rule, beside a plain walk through each transcript."""
    writes, unread = 0, set()
    for flow, messages in runs.items():
        read, asked = set(), {}
        for at, message in enumerate(messages):
            asked |= {call["id"]: call["function"] for call in message.get("tool_calls") or ()}
            if message["role"] == "tool" and not message["content"].startswith("Error"):
                call = asked[message["tool_call_id"]]
                reservation = json.loads(call["arguments"]).get("reservation_id")
                if call["name"] == _READ:
                    read.add(reservation)
                elif call["name"] in _WRITES:
                    writes += 1
                    unread |= set() if reservation in read else {(flow, str(at))}
    rule = Rule(name="read", action=_WRITES, requires_success=_READ, same="reservation_id")
    load.stream(workers=1)
    with Graph(load.settings) as graph:
        auditor = Auditor(load.settings.model_copy(update={"rules": [rule]}), graph, "tau")
        answer = auditor.violations()
        found = {
            (one.correlation_id, auditor.details(one.outcome_id).outcome.summary)
            for one in answer.violations
        }
    print(
        f"of {writes} writes, {len(unread)} had no read by the transcripts and {len(found)} by the "
        f"rule; {len(found ^ unread)} differ, with {len(answer.doubts)} doubts"
    )


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for name, one in value.items() if isinstance(value, dict) else ((key, v) for v in value):
            yield from _leaves(one, name)
    else:
        yield key, str(value).lower()


def _words(text: str) -> list[str]:
    return [word for one in text.split() if len(word := one.strip(".,;:()'\"#$")) > 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--earlier", type=Path, help="A checkout to compare the rate with.")
    parser.add_argument("--tau-bench", type=Path, help="Its gpt-4o-airline.json.")
    given = parser.parse_args()
    os.environ.pop("PYTHONPATH", None)  # so that a server runs the checkout that it starts in
    with workload() as load:
        intake(load, given.earlier)
        for turns in 500, 1_000, 2_000:
            conversation(load, turns)
        if given.tau_bench:
            tau_bench(load, given.tau_bench)


if __name__ == "__main__":
    main()
