"""Entities and what joins them, facts, and preferences."""

from collections.abc import Iterator
from typing import Any

from neo4j.spatial import WGS84Point

from pipeline.changes.times import to_datetime
from pipeline.errors import BadRecord
from pipeline.projections.checks import parse_json
from pipeline.projections.memory import search
from pipeline.projections.memory.building import Reference, Values, edge_table, node_table, scoped

# Only these become labels. A type of the caller's own could be Outcome, Agent or User.
SUBTYPES = {
    "PERSON": "ALIAS INDIVIDUAL PERSONA SUSPECT VICTIM WITNESS",
    "OBJECT": "DEVICE DOCUMENT DRUG EMAIL EVIDENCE MONEY PHONE PRODUCT SOFTWARE VEHICLE WEAPON",
    "LOCATION": "ADDRESS CITY COORDINATES COUNTRY FACILITY GEOGRAPHIC GEOPOLITICAL LANDMARK REGION",
    "EVENT": "COMMUNICATION CRIME DATE EMPLOYMENT INCIDENT MEETING OBSERVATION TIME TRANSACTION "
    "TRAVEL",
    "ORGANIZATION": "COMPANY CRIMINAL EDUCATIONAL GOVERNMENT GROUP MILITARY NONPROFIT POLITICAL "
    "RELIGIOUS",
}
_VALIDITY = ("valid_from", "valid_until")


def _owner(values: Values) -> Values:
    """Empty for what is shared. Readers take a missing one for nobody's, and hide it."""
    return {"_owner": scoped(values, "user_id") or ""}


def _entity(values: Values) -> Values:
    name, attributes = values["name"], values.get("attributes")
    forms = (form.lower().replace("|", " ") for form in (name, name, *values.get("aliases", ())))
    place = [values[name] for name in ("longitude", "latitude") if name in values]
    if len(place) == 2 and not (abs(place[0]) <= 180 and abs(place[1]) <= 90):
        raise BadRecord("bad-value", "latitude and longitude are not a place on earth.")
    return _owner(values) | {
        "canonical_name": name,
        "name_key": name.lower(),
        search.ABOUT: search.about(values["tenant_id"], name),
        "surface_keys": f"|{'|'.join(forms)}|",
        "metadata": attributes and f'{{"attributes": {attributes}}}',
        "location": WGS84Point(place) if len(place) == 2 else None,
    }


def _entity_labels(values: Values) -> list[str]:
    type_, subtype = values["type"], values.get("subtype")
    if type_ not in SUBTYPES:
        return []
    return [name.title() for name in (type_, subtype) if name in (type_, *SUBTYPES[type_].split())]


def _entity_words(values: Values) -> list[str | None]:
    attributes = parse_json("attributes", values.get("attributes", "{}"))
    return [
        values["name"],
        *values.get("aliases", ()),
        values.get("description"),
        *_leaves(attributes),
    ]


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif type(value) in (str, int):
        yield str(value)


def _relation(values: Values) -> Values:
    """Here, unlike on a fact, NAMS reads validity as text."""
    validity = {name: to_datetime(values[name]).isoformat() for name in _VALIDITY if name in values}
    return (
        validity
        | _owner(values)
        | {"relation_type": values.get("type"), "support": 1, "derived": False}
    )


ENTITIES = node_table(
    "memory_entities",
    "entity",
    {
        "user_id": "id",
        "type": "id",
        "subtype": "id",
        "name": "id",
        "entity_ref": "id",
        "description": "text",
        "aliases": "list",
        "attributes": "json",
        "confidence": "float",
        "latitude": "float",
        "longitude": "float",
        "embedding": "text",
        "created_at": "time",
        "updated_at": "time",
    },
    required=("type", "name", "created_at"),
    renamed=dict.fromkeys(("user_id", "attributes", "latitude", "longitude")),
    derived=_entity,
    labels=_entity_labels,
    searched=_entity_words,
)
FACTS = node_table(
    "memory_facts",
    "fact",
    {
        "user_id": "id",
        "subject": "id",
        "predicate": "id",
        "object": "text",
        "confidence": "float",
        "valid_from": "time",
        "valid_until": "time",
        "metadata": "json",
        "embedding": "text",
        "created_at": "time",
    },
    required=("subject", "predicate", "object", "created_at"),
    renamed={"user_id": None},
    # A type of edge belongs to one table, and SUPERSEDED_BY is that of preferences.
    references=[Reference("superseded_by", "fact", "CORRECTED_BY", outward=True)],
    derived=lambda values: (
        _owner(values) | {search.ABOUT: search.about(values["tenant_id"], values["subject"])}
    ),
    searched=lambda values: [values["subject"], values["predicate"], values["object"]],
)
PREFERENCES = node_table(
    "memory_preferences",
    "preference",
    {
        "category": "id",
        "preference": "text",
        "context": "text",
        "confidence": "float",
        "valid_from": "time",
        "valid_until": "time",
        "metadata": "json",
        "embedding": "text",
        "created_at": "time",
    },
    required=("user_id", "category", "preference", "valid_from", "created_at"),
    references=[
        Reference("user_id", "user", "HAS_PREFERENCE"),
        Reference("applies_to", "entity", "APPLIES_TO", outward=True),
        Reference("superseded_by", "preference", "SUPERSEDED_BY", outward=True),
    ],
    derived=_owner,
    searched=lambda values: [values["category"], values["preference"], values.get("context")],
)
RELATIONS = edge_table(
    "memory_relations",
    "relation",
    "RELATED_TO",
    {"source_id": "entity", "target_id": "entity"},
    {
        "user_id": "id",
        "type": "id",
        "description": "text",
        "confidence": "float",
        "valid_from": "time",
        "valid_until": "time",
        "created_at": "time",
        "updated_at": "time",
    },
    renamed=dict.fromkeys(("user_id", *_VALIDITY)),
    derived=_relation,
)
MENTIONS = edge_table(
    "memory_mentions",
    "mention",
    "MENTIONS",
    {"message_id": "message", "entity_id": "entity"},
    {"confidence": "float", "start_pos": "integer", "end_pos": "integer"},
)
SAME_AS = edge_table(
    "memory_same_as",
    "pair",
    "SAME_AS",
    {"source_id": "entity", "target_id": "entity"},
    {
        "confidence": "float",
        "match_type": "id",
        "status": "id",
        "created_at": "time",
        "updated_at": "time",
    },
)
TOUCHES = edge_table(
    "memory_touches",
    "touch",
    "TOUCHED",
    {"step_id": "step", "entity_id": "entity"},
    {"created_at": "time"},
    renamed={"created_at": "recorded_at"},
)
NODES = (ENTITIES, FACTS, PREFERENCES)
EDGES = (RELATIONS, MENTIONS, SAME_AS, TOUCHES)
