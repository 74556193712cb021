"""Whether a version is the normal course of things, or an amendment. It needs only the leaves."""

import json
from contextlib import suppress
from typing import Any

from pipeline.audit.amendments import Amendment
from pipeline.audit.contract import MAX_TEXT
from pipeline.evidence.history.leaves import UNSEEN, Entry, Values, key_in
from pipeline.evidence.history.versions import differing, properties_lost
from pipeline.projections import TABLES
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.record.statuses import result_of
from pipeline.text import clip, plural

_QUOTED = 80


def judge(previous: Entry | None, entry: Entry) -> Amendment | None:
    how, new = entry.get("how"), entry["row"]
    if previous is None or previous.get("deleted"):
        if not entry.get("deleted"):
            return _amendment("added", entry, new, {}, new) if how == "unseen" else None
        previous = entry
    old = previous["row"]
    if entry.get("deleted"):
        is_normal = how == "withdrawn" and entry["table"] == LINKS.name and is_derived(old)
        return None if is_normal else _amendment("deleted", entry, old, old, {})

    names = [*differing(old, new), *properties_lost(old, new)]
    before, after = ({name: row.get(name) for name in names} for row in (old, new))
    payloads = previous.get("payload"), entry.get("payload")
    # A payload goes unseen only beside another change. By itself that would hide a swap.
    is_unknown = payloads[0] == UNSEEN or (payloads[1] == UNSEEN and before)
    if payloads[0] != payloads[1] and not is_unknown and how != "erasure":
        before["payload"], after["payload"] = payloads
    if not before:
        return None
    if not is_final(entry["table"], old):
        return _amendment("finished", entry, old, before, after) if how == "unseen" else None
    return _amendment("changed", entry, old, before, after)


def judge_erasure(note: Entry) -> Amendment | None:
    if not (count := note.get("findings")):
        return None
    said = f"An erasure took {plural(count, 'finding')} that nobody had acknowledged."
    return Amendment(kind="erased", at=note["at"], reason=said)


def is_final(table: str, row: Values) -> bool:
    """By the usual words alone, so that no setting can excuse a change."""
    if table != OUTCOMES.name:
        return True
    if "status" not in row:
        return "ended_at" in row
    return result_of(row["status"]) not in ("unfinished", "paused")


def is_derived(link: Values) -> bool:
    """The intake of spans takes such a link back when a later span shows a better one."""
    with suppress(ValueError, AttributeError, RecursionError):
        return json.loads(link.get("context", "")).get("evidence") in ("observed", "inferred")
    return False


def _amendment(kind: Any, entry: Entry, row: Values, before: Values, after: Values) -> Amendment:
    table, bypassed = TABLES[entry["table"]], entry.get("how") in ("unseen", "gap")
    place = table.place(row)
    if table is OUTCOMES:
        who = " ".join(clip(row[n], _QUOTED) for n in ("source_type", "source_id") if n in row)
        what = f"The outcome {clip(key_in(entry), _QUOTED)}{f' ({who})' * bool(who)}"
    else:
        source, relation, target = (
            clip(row.get(name, "?"), _QUOTED) for name in ("source_id", "relation", "target_id")
        )
        what = f"The {relation} link from {source} to {target}"
    if kind == "deleted":
        said = f"; its status was {_quoted(row['status'])}" if "status" in row else ""
        kind_of = "was moved to another tenant" if entry.get("how") == "moved" else "was deleted"
        what += f" {kind_of} outside an erasure{said}."
    elif kind == "added":
        what += " was added."
    else:
        what += f" was {kind}: {'; '.join(_change(n, before[n], after[n]) for n in before)}."
    return Amendment(
        kind=kind,
        table=table.name,
        key=key_in(entry),
        outcome_id=next(reversed(place.outcomes), None),
        correlation_id=place.flow,
        at=entry["at"],
        bypassed=bypassed,
        before=_clipped(before),
        after=_clipped(after),
        reason=what + " This bypassed the stream." * bypassed,
    )


def _change(name: str, old: Any, new: Any) -> str:
    return "its payload" if name == "payload" else f"{name} from {_quoted(old)} to {_quoted(new)}"


def _quoted(value: Any) -> str:
    return "nothing" if value is None else f"“{clip(str(value), _QUOTED)}”"


def _clipped(values: Values) -> Values:
    return {n: clip(v, MAX_TEXT) if isinstance(v, str) else v for n, v in values.items()}
