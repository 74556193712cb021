"""What was learnt: entities, and the relations among them and to the process."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from pipeline.errors import BadInput, NotFound
from pipeline.memory.arguments import Moment, Name, Text, Unset
from pipeline.memory.curator.rows import Row, Rows
from pipeline.memory.journal.base import JournalCalls, Reply, call
from pipeline.memory.journal.rows import EDGES, NODES, edge, edge_id, join, named, node
from pipeline.projections.memory import journal
from pipeline.projections.memory.journal import PROCESS_TYPES
from pipeline.text import plural

ITEMS = 500
_BY_PROCESS_TOOLS = "only navigate_genesis, open_envisioning, advance_frame and measure make"


def among(allowed: Sequence[str]) -> Any:
    """One of these names, in any case."""
    spelled = {name.replace("_", "").lower(): name for name in allowed}

    def choose(given: str) -> str:
        bare = "".join(filter(str.isalnum, given)).lower()
        if bare in spelled:
            return spelled[bare]
        for name in *PROCESS_TYPES, *journal.PROCESS_RELATIONS:
            if bare == name.replace("_", "").lower():
                raise ValueError(f"{name} belongs to the process, which {_BY_PROCESS_TOOLS}")
        raise ValueError(f"must be one of {', '.join(allowed)}")

    return Annotated[str, AfterValidator(choose), Field(json_schema_extra={"enum": [*allowed]})]


_EntityType: Any = among(journal.EXPERIENCE_TYPES)
_AnyType: Any = among(journal.TYPES)
_RelationType: Any = among(journal.EXPERIENCE_RELATIONS)
_WHICH = Field(description="Only needed if nodes of several types have the name.")


class _Item(BaseModel):
    model_config = ConfigDict(extra="forbid", populate_by_name=True)

    t_valid: Annotated[Moment | None, Unset] = Field(None, description="Since when it holds.")
    # So that what a read returned can be sent back as it is.
    t_created: SkipJsonSchema[Any] = None
    score: SkipJsonSchema[Any] = None


class Entity(_Item):
    name: Name
    type: _EntityType
    description: Text = ""


class Relation(_Item):
    source: Name
    target: Name
    relation_type: _RelationType = Field(alias="relationType")
    source_type: Annotated[_AnyType | None, Unset, _WHICH] = Field(None, alias="sourceType")
    target_type: Annotated[_AnyType | None, Unset, _WHICH] = Field(None, alias="targetType")


Relations = Annotated[list[Relation], Field(max_length=ITEMS)]


class ExperienceCalls(JournalCalls):
    @call("adds")
    def create_entities(
        self, *, entities: Annotated[list[Entity], Field(max_length=ITEMS)]
    ) -> Reply:
        """Record what was learnt or met, as named and typed nodes. Then tie each to the frame or
        Envisioning that it belongs to, with `create_relations`. One whose name and type exist
        keeps its first description. Returns them as stored, each with whether it was `created`."""
        result = []
        with self._rows() as rows:
            for one in entities:
                earlier = node(rows, one.type, one.name)
                row = earlier or rows.insert(
                    NODES,
                    type=one.type,
                    name=one.name,
                    description=one.description,
                    valid_at=one.t_valid,
                )
                shown = {name: row[name] for name in ("name", "type", "description")}
                result.append(shown | _stored(row, earlier))
        return Reply(result=result)

    @call("adds")
    def create_relations(self, *, relations: Relations) -> Reply:
        """Join existing nodes, by name, from `source` to `target`. At least one end must be an
        entity rather than a Genesis, Envisioning or TemporalFrame. Safe to repeat."""
        result = []
        with self._rows() as rows:
            for at, one in enumerate(relations):
                source, target = _ends(rows, at, one)
                if source["type"] in PROCESS_TYPES and target["type"] in PROCESS_TYPES:
                    raise BadInput(
                        f"relations.{at}: joins two process nodes, whose edges "
                        f"{_BY_PROCESS_TOOLS}. Put an entity between them."
                    )
                ends = source, one.relation_type, target
                earlier = rows.find(EDGES, id=edge_id(rows, *ends))
                row = earlier or join(rows, *ends, valid_at=one.t_valid)
                shown = {"source": one.source, "target": one.target, "relationType": row["type"]}
                result.append(shown | _stored(row, earlier))
        return Reply(result=result)

    @call("removes")
    def delete_entities(
        self, *, entityNames: Annotated[list[Name], Field(max_length=ITEMS)]
    ) -> Reply:
        """Delete the entities of these names, of any type, for good, with all their relations.
        A Genesis, Envisioning or TemporalFrame cannot be deleted."""
        deleted, unknown = 0, []
        with self._rows() as rows:
            for name in dict.fromkeys(entityNames):
                found = named(rows, name)
                own = [one for one in found if one["type"] not in PROCESS_TYPES]
                if found and not own:
                    raise BadInput(
                        f"entityNames: {name!r} is a process node, and history stays. Leave it "
                        "out. To give up an Envisioning, call measure with released."
                    )
                deleted += sum(rows.delete(NODES, type=one["type"], name=name) for one in own)
                unknown += [] if found else [repr(name)]
        missing = f" Not found: {', '.join(unknown)}." if unknown else ""
        return Reply(result=f"Deleted {plural(deleted, 'node')}.{missing}")

    @call("removes")
    def delete_relations(self, *, relations: Relations) -> Reply:
        """Delete these relations for good. Their nodes stay. Process edges cannot be deleted."""
        deleted = 0
        with self._rows() as rows:
            for at, one in enumerate(relations):
                with suppress(NotFound):
                    source, target = _ends(rows, at, one)
                    deleted += rows.delete(EDGES, **edge(source, one.relation_type, target))
        return Reply(result=f"Deleted {plural(deleted, 'relation')}, of {len(relations)} named.")


def _ends(rows: Rows, at: int, one: Relation) -> tuple[Row, Row]:
    return (
        _end(rows, f"relations.{at}.source", one.source, one.source_type),
        _end(rows, f"relations.{at}.target", one.target, one.target_type),
    )


def _end(rows: Rows, field: str, name: str, type_: str | None) -> Row:
    found = [one for one in named(rows, name) if type_ in (None, one["type"])]
    if not found:
        raise NotFound(
            f"{field}: there is no {type_ or 'node'} named {name!r}. "
            "Make it with create_entities, or look for its name with search_memories."
        )
    if len(found) > 1:
        types = " or ".join(one["type"] for one in found)
        raise BadInput(f"{field}: several nodes are named {name!r}. Give {field}Type: {types}.")
    return found[0]


def _stored(row: Row, earlier: Row | None) -> dict[str, Any]:
    return {"t_created": row["created_at"], "t_valid": row["valid_at"], "created": not earlier}
