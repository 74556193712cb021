"""The `[tables]` of lineage.toml, checked against what the projections need."""

import re
from collections.abc import Collection, Iterable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic import Field as Described

from pipeline.changes.mapping import REFERENCE, ColumnMapping, Field, TableMapping
from pipeline.changes.sent import Sent
from pipeline.changes.values import PropertyType, ValueType
from pipeline.errors import CannotRun
from pipeline.projections import OPTIONAL, TABLES, lineage, registry
from pipeline.projections.kinds import ColumnType, Table
from pipeline.settings import TOML_FILE, Settings
from pipeline.text import did_you_mean

M = TypeVar("M", bound=BaseModel)

_TYPES: dict[ColumnType, ValueType] = {
    "id": "text",
    "text": "text",
    "json": "json",
    "time": "instant",
    "list": "list",
    "integer": "integer",
    "float": "float",
    "boolean": "boolean",
}
_SHORT = {"links": lineage.LINKS.name}
_RESERVED = ("link_id", "entry_id", "pair_id", "placeholder")
RELATIONS = (*lineage.RELATIONS, *registry.RELATIONS)
_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _steps(value: object) -> object:
    if not isinstance(value, str):
        return value
    return re.sub(r"\[(\d+)]", r".\1", value.strip()).removeprefix("$").removeprefix(".").split(".")


Name = Annotated[str, Described(min_length=1, pattern="^[^\x00]*$")]
Names = Annotated[tuple[Name, ...], BeforeValidator(_listed)]


class _Column(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    column: Names = ()
    path: Annotated[tuple[Name, ...], BeforeValidator(_steps)] = ()
    value: Name | None = None
    aliases: dict[str, Name] = {}
    formerly: Names = ()
    sent_as: (
        Literal["seconds", "milliseconds", "microseconds", "nanoseconds", "string", "bytes"] | None
    ) = None
    default_means: Literal["null", "default"] | None = None
    scale: int | None = Described(None, ge=-1000, le=1000)


class _Property(_Column):
    type: PropertyType = "text"


class _Table(BaseModel):
    schema_: Name | None = Described(None, alias="schema")
    table: Name | None = None
    topic: Name | None = None
    also_named: Names = ()
    columns: dict[str, Any] = {}
    properties: dict[str, Any] = {}


def mapping_of(settings: Settings) -> ColumnMapping:
    """Raises CannotRun for one that cannot work."""
    mapping = _configured(settings)
    return with_optional(mapping) if settings.log.ours else mapping


def properties_of(settings: Settings, table: Table) -> dict[str, ValueType]:
    """Those that the mapping adds, with their types."""
    extras = _configured(settings).by_name[table.name].extras
    return {name: one.type for name, one in extras.items()}


def with_optional(mapping: ColumnMapping) -> ColumnMapping:
    """Their tables are always ours and alike, so they cost nothing where they are absent."""
    ours = {
        name: TableMapping(
            name,
            name,
            mapped={column: Field((column,), _TYPES[t]) for column, t in table.columns.items()},
            schema="lineage",
        )
        for family in OPTIONAL
        for name, table in family.tables.items()
    }
    return ColumnMapping(*(mapping.by_name | ours).values())


def _configured(settings: Settings) -> ColumnMapping:
    if not settings.tables:
        return REFERENCE
    _require_known("tables", settings.tables, [*TABLES, *_SHORT])
    tables, seen = dict(REFERENCE.by_name), set()
    for written, spec in settings.tables.items():
        table, where = TABLES[_SHORT.get(written, written)], f"tables.{written}"
        if table.name in seen:
            raise _problem(where, f"maps {table.name} a second time.")
        seen.add(table.name)
        tables[table.name] = _table(table, _validate(_Table, spec, where), where)
    if len({(one.schema, one.table) for one in tables.values()}) < len(tables):
        raise _problem("tables", "names one table twice. Each must be its own, with its schema.")
    topics = [one.topic for one in tables.values() if one.topic]
    if len(set(topics)) < len(topics):
        raise _problem("tables", "gives two tables one topic. Leave it out where they share one.")
    return ColumnMapping(*tables.values())


def _table(table: Table, spec: _Table, where: str) -> TableMapping:
    _require_known(f"{where}.columns", spec.columns, table.columns)
    fields = {
        name: _own_column(table, name, given, f"{where}.columns.{name}")
        for name, given in spec.columns.items()
    }
    extras = {}
    for name, given in spec.properties.items():
        at = f"{where}.properties.{name}"
        if not is_property_name(table, name):
            raise _problem(at, "cannot be a property's name: it is one of ours, or not a word.")
        extra = _validate(_Property, _long_form(given), at)
        extras[name] = _field(name, extra, extra.type, at)
    if "source_id" in fields and fields["source_id"] == fields.get("target_id"):
        raise _problem(f"{where}.columns", "reads source_id and target_id from the same place.")
    if "." in (spec.table or "") and spec.schema_ is None:
        raise _problem(f"{where}.table", "has a dot. Give schema and table apart.")
    return TableMapping(
        table.name,
        spec.table or table.name,
        mapped=fields,
        extras=extras,
        schema=spec.schema_,
        topic=spec.topic,
        also_named=spec.also_named,
    )


def is_property_name(table: Table, name: str) -> bool:
    taken = name in table.columns or name in _RESERVED
    return not taken and bool(re.fullmatch(r"[^\W_][\w -]{0,99}", name))


def _own_column(table: Table, name: str, given: object, where: str) -> Field:
    if given is False:
        if name in table.required:
            raise _problem(where, "is required, so it cannot be false.")
        return Field()
    spec = _validate(_Column, _long_form(given), where)
    field = _field(name, spec, _TYPES[table.columns[name]], where)
    if name == "tenant_id" and (field.path or field.aliases or len(field.columns) > 1):
        raise _problem(where, "must be one plain column or a value, since Kafka routes by it.")
    if name != "tenant_id" and name in table.key and (field.path or field.aliases or field.value):
        raise _problem(where, "must be the columns of the primary key, as they are.")
    if name == "relation":
        for relation in (*field.aliases.values(), *filter(None, [field.value])):
            if relation not in RELATIONS:
                hint = did_you_mean(relation, RELATIONS) or f" Use: {', '.join(RELATIONS)}."
                raise _problem(where, f"has the unknown relation {relation!r}.{hint}")
    return field


def _long_form(given: object) -> object:
    return given if isinstance(given, dict) else {"column": given}


def _field(name: str, spec: _Column, type_: ValueType, where: str) -> Field:
    if spec.value is not None and (spec.model_fields_set - {"value", "type"} or type_ != "text"):
        raise _problem(where, "has a value, which is text and goes with nothing else.")
    if len(spec.column) > 1 and (spec.model_fields_set - {"column", "type"} or type_ != "text"):
        raise _problem(where, "joins several columns, which gives text and goes with nothing else.")
    if spec.aliases and type_ != "text":
        raise _problem(where, "is not text, so it cannot have aliases.")
    if (spec.sent_as == "bytes") != (spec.scale is not None):
        raise _problem(where, 'needs both sent_as = "bytes" and scale, or neither.')
    fitting = ("instant", "time") if spec.sent_as in _UNITS else ("decimal", "float", "integer")
    if spec.sent_as and type_ not in fitting:
        raise _problem(where, f"is not a {fitting[1].replace('float', 'number')}, as sent_as says.")
    return Field(
        () if spec.value is not None else spec.column or (name,),
        type_,
        spec.path,
        spec.value,
        spec.aliases,
        spec.formerly,
        Sent(spec.sent_as, spec.scale) if spec.sent_as else None,
        spec.default_means,
    )


def _validate(model: type[M], given: object, where: str) -> M:
    if not isinstance(given, dict):
        raise _problem(where, f"must be a table, written as [{where}].")
    _require_known(where, given, [f.alias or name for name, f in model.model_fields.items()])
    try:
        return model.model_validate(given)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        message = error["msg"].replace("a valid tuple", "a name or a list of names")
        raise _problem(f"{where}.{error['loc'][0]}", f"is wrong: {message}.") from None


def _require_known(where: str, given: Iterable[str], known: Collection[str]) -> None:
    for key in given:
        if key not in known:
            hint = did_you_mean(key, known) or f" It may have: {', '.join(known)}."
            raise _problem(where, f"has the unknown key {key!r}.{hint}")


def _problem(where: str, what: str) -> CannotRun:
    return CannotRun(f"{TOML_FILE}: {where} {what}")
