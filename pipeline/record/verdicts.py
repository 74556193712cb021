"""Finds the verdict in what a check returned, or in what a person answered."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from pipeline.record.statuses import APPROVING, USUAL, result_of, word
from pipeline.record.values import parsed

_ALLOWING = {*APPROVING, "allow", "allowed", "permit", "permitted", "pass", "passed"}
_KNOWN = _ALLOWING | {one for one, result in USUAL.items() if result == "denial"}
# What `true` means under each key. A lookup may return the others as data among more data.
_SURE = dict.fromkeys(("allowed", "allow", "permitted", "verdict", "decision"), True) | {
    "denied": False,
    "tripwire_triggered": False,
}
_MAYBE = dict.fromkeys(
    ("approved", "authorized", "authorised", "safe", "passed", "eligible", "compliant"), True
) | dict.fromkeys(("blocked", "flagged", "rejected", "unsafe", "violation"), False)
_WITH_A_WORD = ("status", "result", "outcome", "action")
_ANY = _SURE | _MAYBE | dict.fromkeys(_WITH_A_WORD)
_REMARKS = {"reason", "reasons", "reasoning", "message", "explanation", "detail", "details"} | {
    *("score", "confidence", "policy", "rule", "limit", "code", "category", "categories")
}
# If block_card returns "blocked", it has done its work.
_DOES_SO = re.compile(
    r"(?i)(^|[\W_])(block|reject|deny|decline|refuse|flag|freeze|suspend|disable|ban|lock|revoke)"
    r"(?-i:$|[\W_A-Z])"
)
_CHECKS = re.compile(
    "(?i)check|verif|valid|polic|guard|gate|auth|approv|permi|screen|moderat|review|risk|fraud"
)
# As a `status`, these may be said of a card or a claim, and not of the request.
_STATES = ("blocked", "rejected", "declined", "refused")
_ASSERTION = re.compile(
    r"(?i)\W{0,3}([a-z_]+)\W{0,2}\s*[:=?]\W{0,4}(true|false|yes|no)(?! [a-z])\b"
)
_OPENING = re.compile(r"\W{0,3}((?:not[ _])?[a-z]+)\s*($|[:.,;!(\u2013\u2014]|- )", re.IGNORECASE)
_PRINTED = re.compile(r"\b(\w+)=(True|False|'\w+')")

_YES = {*APPROVING, "accept", "allow", "allowed", "confirm", "confirmed", "ok", "true", "y", "yes"}
_NO = {"false", "n", "no", "decline", "cancel"}
_ANSWER_KEYS = ("approved", "approve", "decision", "decisions", "action", "type", "status")


def of_result(result: Any, name: str = "", *, alone: bool = False) -> str | None:
    """The status that a step's result amounts to, if it is plainly a verdict.

    With `alone`, only remarks may stand beside it: a graph's node may return its whole state.
    """
    result = _readable(result)
    if isinstance(result, str):
        found = _of_text(result)
    elif isinstance(result, Mapping):
        keys = {_key(one): value for one, value in result.items()} if len(result) < 50 else {}
        only = not keys.keys() - _REMARKS - _ANY.keys()
        found = _under(keys, _ANY) if only else None if alone else _under(keys, _SURE)
        if found in _STATES and found == _under(keys, {"status": None}):
            found = found if _CHECKS.search(name) else f"returned {found}"  # of unknown meaning
    else:
        return None
    return None if found and found not in _ALLOWING and _DOES_SO.search(name) else found


def of_policy(
    result: Any, path: str = "", allows: Collection[object] = (), denies: Collection[object] = ()
) -> str | None:
    """The same for what is known to be a policy, with its verdict at this dotted path."""
    result, key = _readable(result), ""
    for key in filter(None, path.split(".")):
        if isinstance(result, list) and key.isdecimal() and int(key) < len(result):
            result = _readable(result[int(key)])
        else:
            result = _readable(result.get(key)) if isinstance(result, Mapping) else None
    if result is None:
        return None
    said = _spelled(result) if isinstance(result, str | int | float) else None
    named = {_spelled(one): "allowed" for one in allows} | {
        _spelled(one): "denied" for one in denies
    }
    if said in named:
        return named[said]
    if said in ("true", "false"):
        if opposite := named.get("false" if said == "true" else "true"):
            return "allowed" if opposite == "denied" else "denied"
        return "allowed" if (said == "true") == (_SURE | _MAYBE).get(_key(key), True) else "denied"
    if isinstance(result, Mapping):
        return _under({_key(one): value for one, value in result.items()}, _ANY)
    if said in ("fail", "failed"):
        return "denied"
    return _of_text(result) if isinstance(result, str) else None


def of_answer(value: object) -> str:
    """A person's answer to an interrupt: `approved`, `rejected`, or else only `answered`."""
    if isinstance(value, Mapping):
        value = [value[key] for key in _ANSWER_KEYS if key in value][:1]
    if isinstance(value, list | tuple):
        meant = {of_answer(one) for one in value}
        return meant.pop() if len(meant) == 1 else "answered"
    said = word(str(value)) if isinstance(value, str | bool) else ""
    if said in _NO or result_of(said) == "denial":
        return "rejected"
    return "approved" if said in _YES else "answered"


def _spelled(value: object) -> str:
    said = word(str(value))
    return {"yes": "true", "no": "false"}.get(said, said)


def _readable(result: Any) -> Any:
    """Some frameworks send what Python prints for a model: `allowed=False reason='…'`."""
    result = parsed(result)
    if isinstance(result, str) and "=" in result[:80] and len(result) < 2_000:
        printed = _PRINTED.findall(result) if re.match(r"(\w+\()?\w+=", result) else ()
        named = dict.fromkeys(re.findall(r"(?:^|[ (])(\w+)=", result))
        return named | {key: _printed(text) for key, text in printed} if printed else result
    return result


def _printed(text: str) -> bool | str:
    return text.strip("'") if text.startswith("'") else text == "True"


def _of_text(text: str) -> str | None:
    if stated := _ASSERTION.match(text[:40].strip()):  # such as `Allowed: no`
        return _under({_key(stated[1]): stated[2].lower() in ("true", "yes")}, _ANY)
    found = _OPENING.match(text[:40].strip())
    return said if found and (said := word(found[1])) in _KNOWN else None


def _under(keys: Mapping[str, Any], meanings: Mapping[str, bool | None]) -> str | None:
    """Where two keys disagree, the denial counts."""
    found = []
    for key in sorted(keys.keys() & meanings.keys()):
        if isinstance(value := keys[key], str) and len(value) < 6:
            value = {"true": True, "false": False}.get(_spelled(value), value)
        if isinstance(value, bool) and meanings[key] is not None:
            found.append("allowed" if value == meanings[key] else "denied")
        elif isinstance(value, str) and (said := _of_text(value)):
            found.append(said)
    return max(found, key=lambda one: result_of(one) == "denial", default=None)


def _key(name: object) -> str:
    return str(name).lower().removeprefix("is_")
