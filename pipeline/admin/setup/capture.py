"""Which columns the connector sends, and where it cuts them, so that no row outgrows a record.

A worker reads from Postgres any row of which something was cut or left out.
"""

from collections.abc import Iterable, Mapping

from pipeline.changes.cuts import CUTS, ID_CUT, cuts_for
from pipeline.changes.mapping import TableMapping
from pipeline.changes.marks import MARKS
from pipeline.errors import CannotRun
from pipeline.postgres import marks
from pipeline.postgres.numerics import Numeric
from pipeline.projections import TABLES
from pipeline.projections.kinds import Table
from pipeline.settings import TOML_FILE
from pipeline.stream.definition import Captured

# An update holds the row twice, and JSON can spend twelve bytes on a character. Debezium leaves a
# varchar(n) whole if n is within the cut, so the cut has to be counted in characters.
_BYTES_A_CHARACTER = 24
_ENVELOPE_BYTES = 8_192
_COLUMN_BYTES = 1_024  # its name twice, and a value of a fixed size
_NUMERIC_BYTES = {"bounded": 2 * 2_002, "unbounded": 2 * 147_457}
_ALIASES_BYTES = 5_120 * _BYTES_A_CHARACTER  # by the CHECK on memory's one list
_LONGEST_KEY_CUT = 16_381
_TEXTS = ("text", "json")


def captured_marks(schema: str, limit: int) -> Captured:
    room = limit - _ENVELOPE_BYTES - _COLUMN_BYTES * len(marks.COLUMNS)
    cut = max((cut for cut in CUTS if cut * _BYTES_A_CHARACTER <= room), default=CUTS[0])
    return Captured(schema, MARKS, dict.fromkeys(marks.COLUMNS) | {"repair": cut})


def captured_table(
    table: Table, mapping: TableMapping, schema: str, numerics: Mapping[str, Numeric], limit: int
) -> Captured:
    """The longest cut with which the worst record has at most `limit` bytes."""
    own = [(mapping.source(name), type_) for name, type_ in table.columns.items()]
    sources = [*own, *((source, source.type) for source in mapping.extras.values())]

    def read_as(*types: str) -> set[str]:
        return {c for one, type_ in sources if type_ in types and not one.path for c in one.columns}

    columns = list(dict.fromkeys(c for source, _ in sources for c in source.columns))
    keys = set(mapping.columns(table.key))
    tenant = next(iter(mapping.source("tenant_id").columns), None)
    paths = {column for source, _ in sources if source.path for column in source.columns}
    texts = (read_as(*_TEXTS) | paths) - keys - {tenant}
    ids = read_as("id") - texts - keys
    # Debezium cannot cut an array, and garbles one of several dimensions.
    lists = read_as("list")
    left_out = lists if table.name in TABLES else set()
    left_out |= {name for name in columns if numerics.get(name) == "garbled"}
    unbounded = {name for name in columns if numerics.get(name) == "unbounded"}

    def size(sent: Iterable[tuple[str, int | None]]) -> int:
        return _ENVELOPE_BYTES + sum(
            _COLUMN_BYTES
            + (cut or 0) * _BYTES_A_CHARACTER
            + _NUMERIC_BYTES.get(numerics.get(name, ""), 0)
            + _ALIASES_BYTES * (name in lists)
            for name, cut in sent
        )

    for absent in left_out, left_out | unbounded:
        for cut in reversed(cuts_for(mapping)):
            cuts = dict.fromkeys(ids, ID_CUT) | dict.fromkeys(texts, cut)
            cuts |= dict.fromkeys(keys, min(max(cut, CUTS[0]), _LONGEST_KEY_CUT))
            sent = {name: cuts.get(name) for name in columns if name not in absent}
            if (worst := size(sent.items())) <= limit:
                return Captured(schema, mapping.table, sent, tenant)
    raise CannotRun(
        f"A change of {schema}.{mapping.table} can take {worst:,} bytes however its texts are cut, "
        f"and there is room for {limit:,}. Raise the topic's max.message.bytes, and let Connect "
        f"take producer.override.max.request.size; or map fewer properties in {TOML_FILE}."
    )
