"""What an outcome can be looked for by. A match is data for one fixed condition in Cypher."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from typing import Any, LiteralString, NamedTuple

from pipeline.changes.sent import OURS
from pipeline.changes.values import Unreadable, convert
from pipeline.errors import BadInput
from pipeline.projections.configuration import properties_of
from pipeline.projections.lineage import OUTCOMES, SEARCHED
from pipeline.record.statuses import Result
from pipeline.settings import Settings
from pipeline.text import clip, did_you_mean

MOST_WORDS = 20

# As `statuses.word`. Upper case folds the same in Java and in Python, and lower case does not.
STATUS: LiteralString = (
    "replace(replace(toUpper(trim(toStringOrNull(n.status))), ' ', '_'), '-', '_')"
)
UNANSWERED: LiteralString = """EXISTS { (n)-[asking:`escalated-to`]->(asked)
    WHERE asking.tenant_id = $tenant AND NOT coalesce(asked.tenant_id = $tenant, false) }"""
_TEXTS = ", ".join(f"n.{name}" for name in SEARCHED)
# Whether the outcome `n` meets the match `m`.
MEETS: LiteralString = f"""CASE m.kind
    WHEN 'source' THEN CASE WHEN n.source_id = m.name THEN coalesce(m.type = n.source_type,
        m.type IS NULL) END
    WHEN 'workflow' THEN n.workflow_id = m.name
        OR (n.source_id = m.name AND n.source_type = 'workflow')
    WHEN 'status' THEN CASE WHEN {STATUS} IN m.words THEN true
        WHEN m.unanswered THEN {UNANSWERED} END
    WHEN 'word' THEN n.outcome_id IN m.ids OR any(text IN [{_TEXTS}] WHERE
        CASE WHEN toLower(toStringOrNull(text)) CONTAINS m.part
        THEN toLower(toString(text)) =~ m.pattern END)
    WHEN 'property' THEN any(value IN [] + n[m.name] WHERE value IN m.values)
    ELSE true END"""

# Scripts that put spaces between words. In the others a word may begin anywhere.
_SPACED = r"[\p{IsLatin}\p{IsGreek}\p{IsCyrillic}\p{IsArabic}\p{IsHebrew}\p{IsArmenian}\p{N}]"
_INDEXABLE = re.compile("[0-9a-z\u00df-\u00f6\u00f8-\u00ff\u0430-\u045f]+")
_WITHIN_A_UUID = r"(?!(?<=[0-9a-f]{4}-)[0-9a-f]{4}-[0-9a-f]{4})"


class Match(NamedTuple):
    given: dict[str, Any]
    # For the full-text index, which has to find at least all that meet it. Empty if it cannot.
    query: str = ""


ANY = Match({"kind": "any"})


def source(name: str, type_: str | None = None) -> Match:
    return Match({"kind": "source", "name": name, "type": type_}, _phrases(["source_id"], [name]))


def workflow(name: str) -> Match:
    return Match({"kind": "workflow", "name": name}, _phrases(["workflow_id", "source_id"], [name]))


def status_words(settings: Settings, *results: Result) -> list[str]:
    """To compare STATUS with."""
    return [word.upper() for word, result in settings.results.items() if result in results]


def results(settings: Settings, *wanted: Result, unanswered: bool = False) -> Match:
    """With `unanswered`, also an outcome that was escalated to one without a row."""
    words = status_words(settings, *wanted)
    spellings = [spelled for word in words for spelled in _spellings(word)]
    query = _phrases(["status"], spellings) if "".join(words).isascii() else ""
    return Match({"kind": "status", "words": words, "unanswered": unanswered}, query)


def _spellings(word: str) -> list[str]:
    first, *others = word.split("_")
    if len(others) > 5:
        return [""]
    return [first + "".join(one) for one in product(*((f"_{w}", f" {w}") for w in others))]


def words(text: str) -> list[Match]:
    pieces = [piece for piece in dict.fromkeys(text.split()) if piece.strip("\"'*?!.,;:()")]
    if len(pieces) > MOST_WORDS:
        raise BadInput(f"A search may have up to {MOST_WORDS} words.")
    pieces.sort(key=len, reverse=True)
    found = [_word(piece) for piece in pieces or text.split()[:MOST_WORDS]]
    for match in found:
        match.given["ids"].append(text.strip())  # an id may have spaces
    return found


def value(settings: Settings, text: str) -> list[Match]:
    """An outcome holds a value if it meets any of these."""
    found = [_word(text, whole=True)]
    for name in properties_of(settings, OUTCOMES):
        with suppress(BadInput):
            found.append(property_is(settings, f"{name}={text}"))
    return found


def _word(typed: str, *, whole: bool = False) -> Match:
    """It may have an English ending. A `*`, or the start of a long id, leaves its end open."""
    word = typed.lower().strip("#" if whole else "#\"'*?!.,;:()") or typed
    is_open = typed.endswith("*") or re.fullmatch(r"(?=.*\d)(?=.*[a-f])[0-9a-f-]{8,}", word)
    start = rf"(?:(?<!{_SPACED})|(?!{_SPACED}))(?!(?<=\d\.)\d){_WITHIN_A_UUID}"
    stem, ending = _inflected(word) if word.isalpha() and not (whole or is_open) else (word, "")
    end = (
        "" if is_open and not whole else rf"{ending}(?:(?<!{_SPACED})|(?!{_SPACED}))(?!(?<=\d)\.\d)"
    )
    literal = "".join(f"\\x{{{ord(character):x}}}" for character in stem)
    given: dict[str, Any] = {
        "kind": "word",
        "ids": [typed],
        "part": stem,
        "pattern": f"(?s).*{start}{literal}{end}.*",
    }
    # The index keeps such as `order_4711` as one word, so it is asked for a part of one.
    run = max(_INDEXABLE.findall(stem), key=len, default="")[:100]
    return Match(given, " ".join(f"{name}:*{run}*" for name in SEARCHED) if run else "")


def _inflected(word: str) -> tuple[str, str]:
    """What all its English forms begin with, and a pattern for their ends."""
    if len(word) < 3 or not word.isascii():
        return word, ""
    if word.endswith("e"):
        return word[:-1], "(?:e|es|ed|ing)"
    if word.endswith("y"):
        return word[:-1], "(?:y|ys|yed|ying|ies|ied)"
    return word, f"(?:s|es|{word[-1]}?(?:ed|ing))?"


def property_is(settings: Settings, condition: str) -> Match:
    """`NAME=VALUE`, of a property that the mapping adds. A list has to hold the value."""
    name, equals, text = (part.strip() for part in condition.partition("="))
    types = properties_of(settings, OUTCOMES)
    if not equals:
        raise BadInput(f"Write a condition as NAME=VALUE, not {clip(condition, 80)!r}.")
    if name not in types:
        hint = did_you_mean(name, types) or " They are listed under [tables.outcomes.properties]."
        raise BadInput(f"The outcomes have no property {clip(name, 80)!r}.{hint}")
    values: list[Any] = [text]
    if types[name] == "list":
        with suppress(ValueError):
            values.append(int(text))
    else:
        spelled = text.lower() if types[name] == "boolean" else text
        values = [convert(types[name], spelled, None, OURS)]
        if type(values[0]) is Unreadable:
            raise BadInput(f"{clip(text, 80)!r} does not fit {name}, which is a {types[name]}.")
    return Match({"kind": "property", "name": name, "values": values})


def _phrases(fields: Iterable[str], texts: list[str]) -> str:
    if not all(_INDEXABLE.search(text.lower()) for text in texts):
        return ""
    quoted = [re.sub(r'(["\\])', r"\\\1", text) for text in texts]
    return " ".join(f'{field}:"{text}"' for field in fields for text in quoted)
