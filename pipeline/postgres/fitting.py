"""Which Postgres types can be read as each type of ours: those that Debezium spells alike."""

from pipeline.changes.values import PropertyType

INTEGER_BITS = {"int2": 16, "int4": 32, "int8": 64}
KEYS = {"text", "varchar", "uuid", "enum", *INTEGER_BITS}
JSON = {"jsonb", "json"}
_TIMES = {"timestamptz", "timestamp"}

OWN_COLUMNS = {
    "id": KEYS,
    "text": KEYS,
    "json": JSON | {"text", "varchar"},
    "time": _TIMES,
    "list": {"_text", "_varchar"},
    "integer": set(INTEGER_BITS),
    "float": {"float8"},
    "boolean": {"bool"},
}
# The first that fits is the one to suggest.
PROPERTIES: dict[PropertyType, set[str]] = {
    "integer": set(INTEGER_BITS),
    "text": KEYS,
    "decimal": {"numeric"},
    "float": {"numeric", "float4", "float8", *INTEGER_BITS},
    "boolean": {"bool"},
    "time": _TIMES,
    "date": {"date"},
    "json": JSON,
    "list": {"_text", "_varchar", "_uuid", "_int2", "_int4", "_int8"},
}


def property_type(postgres_type: str) -> PropertyType | None:
    return next((ours for ours, theirs in PROPERTIES.items() if postgres_type in theirs), None)


def spelled(postgres_type: str) -> str:
    return f"{postgres_type[1:]}[]" if postgres_type.startswith("_") else postgres_type
