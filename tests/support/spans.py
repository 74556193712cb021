"""Writes an agent's spans in the GenAI conventions, for stories that need no real framework."""

import json
import random
from collections import defaultdict
from contextlib import contextmanager

from pipeline.spans.dataflow import linking
from pipeline.spans.dataflow.places import Flow
from pipeline.spans.decoded import Origin, Span
from pipeline.spans.translation import Lineage

KIND, OPENAI = "openinference.span.kind", "openinference.instrumentation.openai_agents"
_MILLISECOND, _BEGIN = 10**6, 1_790_000_000 * 10**9


class Story:
    """Each span's name is its label in `links`."""

    def __init__(self, seed=0):
        self.spans, self._chance, self._now = [], random.Random(seed), _BEGIN
        self._open, self._trace, self.common = [], None, {}

    @contextmanager
    def within(self, name, attributes=None, failed="", library=""):
        if not self._open:
            self._trace = self._chance.randbytes(16).hex()
        parent = self._open[-1].span_id if self._open else ""
        span = Span(
            *(self._trace, self._chance.randbytes(8).hex(), parent, name, self._tick(), 0),
            *(bool(failed), failed, self.common | (attributes or {}), [], []),
            Origin("shop", "2.1", library),
        )
        self._open.append(span)
        yield span
        self._open.pop().end = self._tick()
        self.spans.append(span)

    def span(self, *given, **more):
        with self.within(*given, **more) as made:
            return made

    def agent(self, name, **more):
        given = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        return self.within(name, given, **more)

    def model(self, name, messages, *reply, **more):
        """Adds the reply to the messages. A part of it is a text, or an id, name and arguments."""
        parts = [
            {"type": "text", "content": one}
            if isinstance(one, str)
            else dict(zip(("id", "name", "arguments"), one, strict=True), type="tool_call")
            for one in reply
        ]
        said = {"role": "assistant", "parts": parts}
        given = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "mock"}
        given |= {"gen_ai.input.messages": json.dumps(messages)}
        given |= {"gen_ai.output.messages": json.dumps([said])} if reply else {}
        messages += [said] * bool(reply)
        return self.span(name, given, **more)

    def tool(self, name, arguments, result, call=None, messages=None, label=None, **more):
        given = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        given |= {"gen_ai.tool.call.arguments": json.dumps(arguments)}
        given |= {"gen_ai.tool.call.result": json.dumps(result)}
        if messages is not None:
            part = {"type": "tool_call_response", "id": call, "response": result}
            messages.append({"role": "tool", "parts": [part]})
        given |= {"gen_ai.tool.call.id": call} if call else {}
        return self.span(label or name, given, **more)

    def turn(self, messages, name, arguments, result, call="call_0", label=None, **more):
        """The model asks for a tool, which answers."""
        self.model(f"ask {label or name}", messages, (call, name, arguments))
        return self.tool(name, arguments, result, call, messages, label, **more)

    def refund(self, verdict="denied", note="swordfish"):
        messages = [user(f"Refund order 7731. {note}")]
        with self.agent("refund_agent"):
            order = {"order_id": "7731", "customer_id": "C-4711", "amount": 4000, "note": note}
            self.turn(messages, "order_lookup", {"order_id": "7731"}, order)
            self.turn(messages, "policy_check", {"amount": 4000}, verdict)
            self.turn(messages, "issue_refund", {"customer_id": "C-4711", "why": note}, note)
            self.model("goodbye", messages, f"It is paid. {note}")
        return self

    @property
    def flow(self):
        return self._trace

    def _tick(self):
        self._now += 5 * _MILLISECOND
        return self._now


def user(text):
    return {"role": "user", "parts": [{"type": "text", "content": text}]}


def rows_of(spans, **options):
    rows = Lineage("a", **{"content": False, "uuids": False} | options)
    for span in spans:
        rows.add(span)
    return rows.settled()


def links(spans, via=None):
    """Each as its cause, how it was found, and its effect. An inferred one has a `?`."""
    rows, flows = rows_of(spans), defaultdict(dict)
    for row in rows:
        flows[row.flow][row.id] = row.clue
    names = {row.id: row.outcome["summary"] or row.outcome["source_id"] for row in rows}
    derived = linking.derive({id_: Flow(id_, clues) for id_, clues in flows.items()})
    return sorted(
        (
            f"unseen {one.unseen}" if one.unseen else names[one.source],
            one.via + "?" * (one.evidence == "inferred"),
            names[one.target],
        )
        for some in derived.values()
        for one in some
        if via in (None, one.via)
    )


def as_request(spans):
    """OTLP's JSON."""

    def written(span):
        return {
            "traceId": span.trace_id,
            "spanId": span.span_id,
            "parentSpanId": span.parent_id,
            "name": span.name,
            "startTimeUnixNano": str(span.start),
            "endTimeUnixNano": str(span.end),
            "status": {"code": 2, "message": span.message} if span.failed else {},
            "attributes": [
                {"key": key, "value": {"intValue" if type(one) is int else "stringValue": one}}
                for key, one in span.attributes.items()
            ],
        }

    scope = {"name": spans[0].origin.library}
    return {"resourceSpans": [{"scopeSpans": [{"scope": scope, "spans": [*map(written, spans)]}]}]}


def imported(rig, spans, tenant="a", **env):
    file = rig.toml.with_name("spans.json")
    file.write_text(json.dumps(as_request(spans)))
    return rig.ok("import", file, "--tenant", tenant, "--json", **env).json
