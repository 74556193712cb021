"""Entities, and the relations and likenesses between them."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NotRequired
from uuid import UUID

from pydantic import AfterValidator, ConfigDict, Field, GetPydanticSchema, with_config
from typing_extensions import TypedDict

from pipeline.errors import BadInput
from pipeline.memory.arguments import (
    PARTS,
    Confidence,
    JsonObject,
    Kind,
    Moment,
    Name,
    Shared,
    Text,
    UserIdentifier,
    storable_json,
)
from pipeline.memory.curator.base import Calls, Stored, write
from pipeline.memory.curator.rows import Row, Rows
from pipeline.memory.traits import Traits
from pipeline.projections.memory.search import folded_name

ALIASES = 20


@with_config(ConfigDict(extra="allow"))
class KnownProperties(TypedDict):
    """Any other key is an attribute."""

    name: Name
    entity_ref: NotRequired[Name | None]
    subtype: NotRequired[Kind | None]
    description: NotRequired[Text | None]
    aliases: NotRequired[Annotated[list[Name], Field(max_length=ALIASES)] | None]
    confidence: NotRequired[Confidence | None]
    latitude: NotRequired[Annotated[float, Field(ge=-90, le=90)] | None]
    longitude: NotRequired[Annotated[float, Field(ge=-180, le=180)] | None]
    attributes: NotRequired[JsonObject | None]


def _gather_attributes(given: Mapping[str, Any]) -> Row:
    known = {name: given.get(name) for name in KnownProperties.__annotations__}
    if (known["latitude"] is None) != (known["longitude"] is None):
        raise ValueError("needs both latitude and longitude, or neither")
    others = {name: value for name, value in given.items() if name not in known}
    return known | {"attributes": storable_json(others | (known["attributes"] or {}))}


Properties = Annotated[
    Mapping[str, Any],
    GetPydanticSchema(lambda _, handler: handler.generate_schema(KnownProperties)),
    AfterValidator(_gather_attributes),
]


@with_config(ConfigDict(extra="forbid"))
class Relationship(TypedDict):
    """Its target is upserted too."""

    type: Kind
    target_type: Kind
    target: Properties


class EntityCalls(Calls):
    @write
    @Traits(destroys=True)
    def upsert_entity(
        self,
        *,
        entity_type: Kind,
        properties: Properties,
        user_identifier: UserIdentifier | None = None,
        source_step_id: UUID | None = None,
        relationships: Annotated[Sequence[Relationship], Field(max_length=PARTS)] = (),
        shared: Shared = False,
    ) -> Stored:
        """An entity, found by its type and `entity_ref`, or else by its type and name. What a
        user gives goes into their own one."""
        names = {properties["name"], *(one["target"]["name"] for one in relationships)}
        vectors = {name: self._vector(name) for name in names}
        with self._rows() as rows:
            source = source_step_id and rows.need("steps", "source_step_id", source_step_id)
            trace = rows.find("traces", id=source["trace_id"]) if source else None
            user, step = rows.owner(user_identifier, shared, source_step_id=trace), source_step_id
            row, merged = _upsert(rows, entity_type, properties, vectors, user)
            touched = [row]
            for one in relationships:
                target, _ = _upsert(rows, one["target_type"], one["target"], vectors, user)
                _relate(rows, row, target, one["type"], user)
                touched.append(target)
            for entity in touched if step else ():
                _touch(rows, step, entity["id"])
        return Stored(id=row["id"], merged=merged)

    @write
    def relate(
        self,
        *,
        source_id: UUID,
        target_id: UUID,
        type: Kind,
        description: Text | None = None,
        confidence: Confidence | None = None,
        valid_from: Moment | None = None,
        valid_until: Moment | None = None,
        user_identifier: UserIdentifier | None = None,
        shared: Shared = False,
    ) -> Stored:
        """A relation of this type from one entity to another. One that had ended begins anew."""
        with self._rows() as rows:
            source = rows.need("entities", "source_id", source_id)
            target = rows.need("entities", "target_id", target_id)
            if shared and (source["user_id"] or target["user_id"]):
                raise BadInput("shared: both entities have to be shared too.")
            return _relate(
                rows,
                source,
                target,
                type,
                rows.owner(user_identifier, shared, source_id=source, target_id=target),
                description=description,
                confidence=confidence,
                valid_from=valid_from,
                valid_until=valid_until,
            )

    @write
    def touch(self, *, step_id: UUID, entity_id: UUID) -> Stored:
        """A reasoning step read or wrote an entity."""
        with self._rows() as rows:
            step = rows.known("steps", "step_id", step_id)
            return _touch(rows, step, rows.known("entities", "entity_id", entity_id))

    @write
    def accept_duplicate(
        self, *, first_id: UUID, second_id: UUID, confidence: Confidence | None = None
    ) -> Stored:
        """Two entities are the same. Both stay, joined by SAME_AS."""
        if first_id == second_id:
            raise BadInput("second_id: must differ from first_id.")
        source, target = sorted((first_id, second_id))
        with self._rows() as rows:
            first = rows.need("entities", "first_id", first_id)
            second = rows.need("entities", "second_id", second_id)
            rows.owner(None, False, first_id=first, second_id=second)
            if second["type"] != first["type"]:
                raise BadInput("second_id: must be an entity of the same type as first_id.")
            found = rows.find("same_as", source_id=source, target_id=target)
            values = {"confidence": confidence, "status": "confirmed"}
            row = found or rows.insert(
                "same_as", source_id=source, target_id=target, match_type="fuzzy", **values
            )
            rows.change("same_as", row, **values)
        return Stored(id=row["id"], merged=bool(found))


def _upsert(
    rows: Rows,
    type_: str,
    properties: Mapping[str, Any],
    vectors: Mapping[str, str | None],
    user: str | None,
) -> tuple[Row, bool]:
    values = {**properties, "folded_name": folded_name(properties["name"])}
    values["embedding"] = vectors[values["name"]]
    theirs = {"type": type_, "user_id": user}
    named = theirs | {"folded_name": values["folded_name"]}
    unreferenced = rows.find("entities", entity_ref=None, **named)
    if values["entity_ref"]:
        found = rows.find("entities", entity_ref=values["entity_ref"], **theirs) or unreferenced
    else:
        found = unreferenced or rows.find("entities", **named)
    stored = found or {}
    attributes = (stored.get("attributes") or {}) | values["attributes"]
    kept = {name: value for name, value in attributes.items() if value is not None}
    values["attributes"] = kept if kept or stored.get("attributes") else None
    aliases = list(dict.fromkeys([*(stored.get("aliases") or ()), *(values["aliases"] or ())]))
    if len(aliases) > ALIASES:
        raise BadInput(f"properties.aliases: an entity has at most {ALIASES}, with those stored.")
    values["aliases"] = aliases or None
    if found is None:
        return rows.insert("entities", **theirs, **values), False
    if found["folded_name"] == values["folded_name"]:
        values |= {"name": None, "embedding": found["embedding"] or values["embedding"]}
    rows.change("entities", found, **values)
    return found, True


def _relate(
    rows: Rows, source: Row, target: Row, type_: str, user: str | None, **values: Any
) -> Stored:
    identity = {"source_id": source["id"], "target_id": target["id"], "type": type_}
    found = rows.find("relations", user_id=user, **identity)
    row = found or rows.insert("relations", user_id=user, **identity, **values)
    ended, begins = row["valid_until"], values.get("valid_from") or rows.now
    if ended and ended <= begins and not values.get("valid_until"):
        rows.set("relations", row, valid_from=begins, valid_until=None, updated_at=rows.now)
    rows.change("relations", row, **values)
    return Stored(id=row["id"], merged=bool(found))


def _touch(rows: Rows, step_id: UUID | None, entity_id: UUID | None) -> Stored:
    found = rows.find("touches", step_id=step_id, entity_id=entity_id)
    row = found or rows.insert("touches", step_id=step_id, entity_id=entity_id)
    return Stored(id=row["id"], merged=bool(found))
