"""What is kept of one span to find its data flow: its place, and fingerprints. No I/O."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from pipeline.record import values
from pipeline.spans.conventions import approvals, messages
from pipeline.spans.conventions.meaning import Call, Meaning
from pipeline.spans.conventions.messages import Message
from pipeline.spans.dataflow.fingerprints import Fingerprints, leaves, passages

_ROUNDS = 4  # the replies that a prompt is searched back through, for one that a span gave
_TELLING = 20  # characters, from which a reply is no mere "OK"
_PASSAGES_READ, _PASSAGES_GIVEN = 1_000, 8
_NAME = re.compile(r"[\w.:-]{1,128}", re.ASCII)  # a model may write anything for a tool's


# A reply in a prompt: its fingerprint; its first and last place; whether it is telling; what was
# said before it; the calls whose results follow it, each with its tool's name unless none runs.
Round = tuple[int, int, int, bool, int, Sequence[tuple[int, str]]]


class Clue(NamedTuple):
    """Stored as a JSON array, so add fields only at the end. 0 stands for none or unknown."""

    id: str
    parent: str | None
    kind: str
    start: int  # microseconds
    end: int
    result: str
    session: int = 0
    user: int = 0
    name: int = 0
    step: int | None = None  # of a graph's node
    call: int = 0
    arguments: int = 0  # or the end of a model's prompt
    took: Sequence[int] = ()  # identifiers in the arguments, or in a prompt's latest texts
    took_amounts: Sequence[int] = ()
    gave: Sequence[int] = ()  # identifiers and amounts that were not in its own arguments
    wrote: Sequence[int] = ()  # passages
    read: Sequence[int] = ()
    size: int = 0  # of a prompt, in messages
    rounds: Sequence[Round] = ()  # from the latest back
    reply: int = 0
    asks: Sequence[tuple[int, int, int]] = ()  # call, name, arguments
    about: int = 0  # the agent that a handoff is to, or the guardrail that tripped within it
    awaits: bool = False  # only other spans tell how it ended
    is_tool: bool = False  # whatever kind a user has given it
    # The identifiers in its arguments: each one's key, itself, and whether it stands out.
    named: Sequence[tuple[int, int, bool]] = ()

    @property
    def identifiers(self) -> set[int]:
        """All that it was given, or gave."""
        return {*self.took, *self.gave, *(value for _, value, _ in self.named)}


def tool_name(call: Call) -> str:
    return call.name if _NAME.fullmatch(call.name) else "a tool"


def _with_calls(results: list[tuple[str, Any]], reply: list[Message]) -> list[tuple[Call, Any]]:
    asked = {call.id: call for message in reply for call in message.calls}
    return [(asked.get(id_) or Call(id_, "", None), result) for id_, result in reversed(results)]


class Reader:
    """For one request. Calls of a model repeat their texts, so each is read once."""

    def __init__(self, key: bytes) -> None:
        self._prints = Fingerprints(key)
        self._texts: dict[int, tuple[list[int], list[int]]] = {}

    def details(self, meaning: Meaning, kind: str, name: str) -> dict[str, Any]:
        """The fields of its clue that have fingerprints. It also finds `meaning.refused`."""
        prints = self._prints
        found: dict[str, Any] = {"name": prints[name], "step": meaning.graph_step}
        if meaning.session:
            found["session"] = prints[meaning.session]
        if meaning.user:
            found["user"] = prints[meaning.user]
        if about := meaning.handed_to or meaning.tripped:
            found["about"] = prints[about]
        if meaning.call_id:
            found["call"] = prints[meaning.call_id]
        if kind == "model":
            if meaning.prompt:
                self._prompt(meaning, meaning.prompt, found)
            if meaning.reply:
                self._reply([messages.read(one) for one in meaning.reply], found)
        elif kind == "handoff":
            asked_as = f"transfer_to_{meaning.handed_to}".lower().replace(" ", "_")
            found |= {"name": prints[asked_as], "arguments": prints.of_arguments(None)}
        elif kind in ("tool", "retriever", "policy") and meaning.graph_step is None:
            self._call(meaning, found)
        return found

    def _call(self, meaning: Meaning, found: dict[str, Any]) -> None:
        prints, arguments = self._prints, messages.loaded(meaning.arguments)
        took = values.in_arguments(arguments)
        gave = values.in_result(meaning.result).without(took)
        texts = [meaning.result] if isinstance(meaning.result, str) else []
        if meaning.documents is not None:
            gave = values.Values({one.id.lower() for one in meaning.documents if one.id}, set())
            texts = [one.text for one in meaning.documents[:_PASSAGES_READ]]
        found |= {
            "arguments": 0 if meaning.arguments is None else prints.of_arguments(arguments),
            "took": prints.each(took.identifiers),
            "took_amounts": prints.each(took.amounts),
            "gave": prints.each(gave.identifiers | gave.amounts),
            "wrote": prints.each({p for text in texts for p in passages(text, _PASSAGES_GIVEN)}),
            "is_tool": meaning.kind == "tool",
            "named": sorted(
                (prints[k], prints[v], values.stands_out(v))
                for k, v in values.named(arguments, took)
            ),
        }

    def _reply(self, reply: list[Message], found: dict[str, Any]) -> None:
        prints = self._prints
        found["reply"] = self._key(reply)[0]
        found["asks"] = [
            (
                prints[call.id],
                prints[call.name],
                0 if call.arguments is None else prints.of_arguments(call.arguments),
            )
            for message in reply
            for call in message.calls
        ]
        written = {p for one in reply for t in one.texts for p in passages(t, _PASSAGES_GIVEN)}
        # What it repeats from its prompt, another model may have from the same place.
        found["wrote"] = sorted({*prints.each(written)}.difference(found.get("read", ())))

    def _prompt(self, meaning: Meaning, prompt: list[Any], found: dict[str, Any]) -> None:
        """Only its end is read, so that a long conversation costs no more here than a short one."""
        texts, lead = messages.read({"parts": messages.loaded(meaning.instructions)}).texts, 0
        while lead < len(prompt) and (one := messages.read(prompt[lead])).role == "system":
            texts, lead = texts + one.texts, lead + 1
        rounds: list[Round] = []
        results: list[tuple[str, Any]] = []
        read: set[int] = set()
        reply: list[Message] = []
        for at in range(len(prompt) - 1, lead - 2, -1):
            message = messages.read(prompt[at]) if at >= lead else Message("other", [], [], [])
            if message.role == "assistant":
                reply.insert(0, message)
                continue
            said = self._prints["".join(message.texts + [id_ for id_, _ in message.results])]
            found.setdefault("arguments", said)
            if reply or (results and at < lead):
                calls = _with_calls(results, reply)
                if not rounds:
                    meaning.refused = [call for call, told in calls if approvals.is_refusal(told)]
                rounds.append(self._round(reply, at + 1 - lead, said, calls))
                reply, results = [], []
                if len(rounds) == _ROUNDS:
                    break
            texts += message.texts
            results += reversed(message.results)
            for _, result in () if rounds else message.results:
                quoted = result if isinstance(result, str) else "\n".join(leaves(result))
                read.update(self._prints.each(passages(quoted, _PASSAGES_READ)))
        took: set[int] = set()
        for text in texts:
            identifiers, some = self._in_text(text)
            took.update(identifiers)
            read.update(some)
        found |= {
            "size": len(prompt) - lead,
            "rounds": rounds,
            "took": sorted(took)[: values.MOST],
            "read": sorted(read),
        }

    def _round(
        self, reply: list[Message], first: int, said: int, calls: list[tuple[Call, Any]]
    ) -> Round:
        key, telling = self._key(reply) if reply else (0, False)
        named = [
            (self._prints[call.id], "" if approvals.is_pretended(call, result) else tool_name(call))
            for call, result in calls
        ]
        return key, first, first + len(reply) - 1, telling, said, named

    def _in_text(self, text: str) -> tuple[list[int], list[int]]:
        if (found := self._texts.get(hash(text))) is None:
            each = self._prints.each
            found = each(values.in_text(text)), each(passages(text, _PASSAGES_READ))
            self._texts[hash(text)] = found
        return found

    def _key(self, reply: list[Message]) -> tuple[int, bool]:
        """By which a reply is known again in a later prompt, and whether that tells much."""
        if calls := [call for message in reply for call in message.calls]:
            return self._prints[f"{calls[-1].id}\0{calls[-1].name}"], True
        text = "".join(next((one.texts for one in reversed(reply) if one.texts), [])).strip()
        return self._prints[f"\0{text}"], len(text) >= _TELLING
