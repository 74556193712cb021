"""What the graph should hold, worked out from Postgres: per table, and for what is derived."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from pipeline.bookkeeping import letters
from pipeline.changes import keys as joined
from pipeline.changes.mapping import Row
from pipeline.errors import BadRecord
from pipeline.postgres import escalations, rows
from pipeline.projections import ALL_TABLES
from pipeline.projections.checks import tenant_of
from pipeline.projections.edits import Rejection
from pipeline.projections.kinds import Element, Table
from pipeline.projections.registry import AGENTS, ESCALATIONS, Pair, declared_pairs, project_pairs
from pipeline.reconcile.ledger import Ledger
from pipeline.reconcile.sides import Sides

Versioned = tuple[str | None, Element | None]


class Expected:
    """A `name` is a key of ALL_KINDS. Rows that cannot be projected are noted in the ledger."""

    def __init__(self, sides: Sides, ledger: Ledger) -> None:
        self._sides = sides
        self._ledger = ledger
        self._refused: dict[tuple[str | None, str | None], str] = {}

    def accept_refusals(self) -> None:
        """From now on a row that Neo4j has refused counts as bad, and not as missing."""
        self._refused = {
            (letter.table, letter.key): letter.reason
            for letter in letters.find(self._sides.graph, state="open")
            if letter.code == "refused"
        }

    def scan(self, name: str, tenant: str | None) -> Iterator[tuple[str, Element]]:
        if name == ESCALATIONS:
            yield from self._escalations(None if tenant is None else [tenant])[0].items()
            return
        for row in self._rows(name, tenant):
            key = ALL_TABLES[name].key_of(row) or ""
            if element := self._project(ALL_TABLES[name], key, row):
                yield from element.owned(key).items()

    def _rows(self, name: str, tenant: str | None) -> Iterable[Row]:
        """External topics need not cover every table."""
        source = self._sides.tables.get(name)
        return rows.scan(self._sides.postgres, source, tenant) if source else ()

    def read(self, name: str, keys: list[str]) -> dict[str, Versioned]:
        """For each key, the version of its rows and its element."""
        if name == ESCALATIONS:
            tenants = {parts[0] for key in keys if (parts := joined.split(key, 3))}
            elements, versions = self._escalations([t for t in tenants if "\0" not in t])
            return {key: (versions.get(key), elements.get(key)) for key in keys}
        found: dict[str, Versioned] = dict.fromkeys(keys, (None, None))
        if not (source := self._sides.tables.get(name)):
            return found
        table = source.table
        row_keys = list(dict.fromkeys(map(table.row_key, keys)))
        self._ledger.unreject(name, row_keys)
        for row in rows.read(self._sides.postgres, source, row_keys):
            key, version = table.key_of(row) or "", row.pop(rows.VERSION)
            element = self._project(table, key, row)
            owned = element.owned(key) if element else {}
            for one in (key, *table.attached_keys(key)):
                if one in found:
                    found[one] = version, owned.get(one)
        return found

    def _project(self, table: Table, key: str, row: Row) -> Element | None:
        try:
            return self._projection(table, key, row)
        except BadRecord as bad:
            self._ledger.reject(Rejection(bad.code, str(bad), table.name, key, tenant_of(row)))
            return None

    def _projection(self, table: Table, key: str, row: Row) -> Element:
        if self._refused and (reason := self._refused.get((table.name, key))):
            raise BadRecord("refused", reason)
        return table.element(row)

    def _escalations(self, tenants: list[str] | None) -> tuple[dict[str, Element], dict[str, str]]:
        postgres, tables = self._sides.postgres, self._sides.tables
        declared: set[Pair] = set()
        for tenant in [None] if tenants is None else tenants:
            for row in self._rows(AGENTS.name, tenant):
                with suppress(BadRecord):
                    agent = self._projection(AGENTS, AGENTS.key_of(row) or "", row)
                    declared |= declared_pairs(agent.properties)
        observed, versions = {}, {pair.key: "declared" for pair in declared}
        for pair, seen, version in escalations.observed(postgres, tables, tenants, self._bad()):
            observed[pair] = seen
            versions[pair.key] = f"{pair in declared} {seen} {version}"
        return project_pairs(declared, observed), versions

    def _bad(self) -> dict[str, list[str]]:
        """The keys of the rows that are bad now, among those that ever were known to be."""
        known = once_bad(self._sides, self._ledger)
        bad: dict[str, list[str]] = {}
        for name, source in self._sides.tables.items():
            bad[name] = []
            for row in rows.read(self._sides.postgres, source, known[name]):
                key = source.table.key_of(row) or ""
                try:
                    self._projection(source.table, key, row)
                except BadRecord:
                    bad[name].append(key)
        return bad


def once_bad(
    sides: Sides, ledger: Ledger, *, table: str | None = None, tenant: str | None = None
) -> defaultdict[str | None, set[str]]:
    """By table, the keys that the ledger has rejected, and those of the chosen open letters."""
    keys: defaultdict[str | None, set[str]] = defaultdict(set)
    opened = letters.find(sides.graph, state="open", table=table, tenant=tenant)
    failures: Iterable[Rejection | letters.Letter] = chain(ledger.rejections(), opened)
    for failure in failures:
        if failure.key is not None:
            keys[failure.table].add(failure.key)
    return keys
