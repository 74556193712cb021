"""Memory as text for a prompt, within a budget."""

import json
from collections.abc import Sequence
from itertools import zip_longest

from pipeline.memory.reader.answers import Context, Hit, Item, Neighbour

CHARACTERS_PER_TOKEN = 4
_LINE = 600
_HEADINGS = {
    "preference": "Preferences",
    "entity": "Entities",
    "fact": "Facts",
    "trace": "Earlier reasoning",
    "message": "Earlier messages",
    "recent": "This conversation",
}


def assemble(
    hits: Sequence[Hit], preferences: Sequence[Item], recent: Sequence[Item], max_tokens: int
) -> Context:
    """Takes from the three in turn, best first, so that none uses up the budget alone."""
    offered = zip_longest(
        ((hit.item.kind, hit) for hit in hits if hit.item not in recent),
        (("preference", Hit(item=item)) for item in preferences),
        (("recent", Hit(item=item)) for item in recent),
    )
    sections: dict[str, list[str]] = {name: [] for name in _HEADINGS}
    used = []
    left, truncated = max_tokens * CHARACTERS_PER_TOKEN, False
    for name, hit in (one for row in offered for one in row if one):
        # One line each, so that stored text cannot pose as a heading.
        whole = " ".join(describe(hit.item, hit.neighbours).split())
        line = f"- {whole[: _LINE - 1]}…" if len(whole) > _LINE else f"- {whole}"
        if line in sections[name] and name != "recent":
            continue
        cost = len(line) + 1 + (0 if sections[name] else len(_HEADINGS[name]) + 5)
        truncated |= cost > left or len(whole) > _LINE
        if cost <= left:
            left -= cost
            sections[name].append(line)
            used.append(hit.item)
    sections["recent"].reverse()
    text = "\n\n".join(
        "\n".join([f"## {_HEADINGS[name]}", *lines]) for name, lines in sections.items() if lines
    )
    return Context(
        context=text,
        entities_used=len(sections["entity"]),
        reasoning_traces=len(sections["trace"]),
        token_estimate=len(text) // CHARACTERS_PER_TOKEN,
        truncated=truncated,
        used=used,
    )


def describe(item: Item, neighbours: Sequence[Neighbour] = ()) -> str:
    match item.kind:
        case "entity":
            parts = [
                item.description,
                *(f"{name}: {as_text(value)}" for name, value in item.attributes.items()),
                *map(relation, neighbours),
            ]
            return "; ".join(filter(None, [f"{item.name} ({item.type})", *parts]))
        case "fact":
            return f"{item.subject} {item.predicate}: {item.object}"
        case "preference":
            return f"{item.category}: {item.preference}" + f" ({item.context})" * bool(item.context)
        case "message":
            return f"{item.role}: {item.content}"
        case "trace":
            ending = {True: "succeeded", False: "failed", None: "unfinished"}[item.success]
            return f"{item.task} ({ending})" + f": {item.outcome}" * bool(item.outcome)


def relation(one: Neighbour) -> str:
    name = one.entity.name
    return f"{one.relation} {name}" if one.outward else f"{name} {one.relation} it"


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
