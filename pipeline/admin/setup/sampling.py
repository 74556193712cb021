"""Tries the mapping on the last records of each topic."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from confluent_kafka import Message

from pipeline.changes.envelope import Change, Decoder
from pipeline.changes.mapping import ColumnMapping, Row
from pipeline.changes.values import is_unavailable
from pipeline.errors import BadRecord, CannotRun
from pipeline.postgres import rows
from pipeline.postgres.connection import Connection
from pipeline.postgres.source import SourceTable
from pipeline.projections import TABLES, doubts
from pipeline.settings import TOML_FILE, Settings
from pipeline.stream import samples
from pipeline.stream.cluster import Cluster
from pipeline.stream.schema_registry import decoder_for

# These lie in the settings rather than in a row, so one is as bad as all.
_SYSTEMATIC = ("needs-schema", "unknown-schema")


@dataclass
class Sample:
    """What came of a topic's last records."""

    good: int = 0
    problems: Counter[tuple[str, str]] = field(default_factory=Counter)  # code and reason
    versions: set[str] = field(default_factory=set)  # Debezium's
    rows: dict[tuple[str, str], Row] = field(default_factory=dict)  # projected, by table and key
    doubtful: set[str] = field(default_factory=set)

    def take(self, decoder: Decoder, record: Message) -> None:
        try:
            change = decoder.read(record)
            if isinstance(change, Change):
                if change.after and change.table in TABLES and not _partial(change.after):
                    table = TABLES[change.table]
                    key = table.key_of(change.after) or ""
                    self.rows[table.name, key] = table.element(change.after).properties
                self.doubtful.update(doubts.in_doubt(change))
                self.good += change.operation != "delete"
                self.versions |= {change.version} if type(change.version) is str else set()
            elif change.table is not None and _is_one_tables(record, change.table):
                self.problems["unmapped", f"The table {change.table} is not mapped."] += 1
        except BadRecord as bad:
            self.problems[bad.code, str(bad)] += 1

    @property
    def unreadable(self) -> str | None:
        for (code, reason), _ in self.problems.most_common():
            if code in _SYSTEMATIC or not self.good:
                return reason
        return None


def _partial(row: Row) -> bool:
    return any(map(is_unavailable, row.values()))


def _is_one_tables(record: Message, table: str) -> bool:
    """A shared topic may well hold only other tables' records for a while."""
    topic = record.topic() or ""
    return topic.count(".") >= 2 or topic.endswith(table)


def sample(settings: Settings, mapping: ColumnMapping, cluster: Cluster) -> dict[str, Sample]:
    decoder, found = decoder_for(settings, mapping), defaultdict[str, Sample](Sample)
    for record in samples.latest(settings, cluster):
        found[record.topic() or ""].take(decoder, record)
    return dict(found)


def unreadable(topic: str, why: str) -> str:
    return f"The last records of {topic} cannot be projected. {why} Check [tables] in {TOML_FILE}."


def require_right_units(
    postgres: Connection, tables: Iterable[SourceTable], sampled: Collection[Sample]
) -> None:
    """A wrong sent_as gives values that look fine. Only the rows can show it."""
    for source in tables:
        fields = {**source.mapping.mapped, **source.mapping.extras}
        declared = [name for name, one in fields.items() if one.sent]
        theirs = {k: r for s in sampled for (t, k), r in s.rows.items() if t == source.table.name}
        pairs = []
        for row in rows.read(postgres, source, theirs) if declared else ():
            with suppress(BadRecord):
                ours = source.table.element(row).properties
                pairs.append((ours, theirs[source.table.key_of(row) or ""]))
        for name in declared:
            both = [(a[name], b[name]) for a, b in pairs if a.get(name) and b.get(name)]
            if both and all(_far_apart(*values) for values in both):
                raise CannotRun(
                    f"{name} of {source.label} is not the same in the records as in Postgres. "
                    f"Check its sent_as and scale in {TOML_FILE}."
                )


def _far_apart(ours: object, theirs: object) -> bool:
    """A connector may cut a time to milliseconds, which is no fault of the mapping."""
    if type(ours) is int and type(theirs) is int and abs(ours) > 10**12:
        return abs(ours - theirs) >= 1000
    return str(ours)[:23] != str(theirs)[:23]
