"""What a comparison found, in a form for people and for programs."""

from collections import Counter, defaultdict
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, computed_field

from pipeline.bookkeeping.freshness import read_freshness
from pipeline.bookkeeping.letter_states import LetterStates
from pipeline.bookkeeping.letters import Letter
from pipeline.changes.times import LATEST, to_datetime
from pipeline.graph import stored
from pipeline.projections import ALL_KINDS
from pipeline.projections.kinds import Kind, NodeKind
from pipeline.reconcile.comparison import Comparison, chunks
from pipeline.reconcile.ledger import EMPTY, GRAPH, POSTGRES, Digest

_SHOWN_CHARACTERS = 200
_INDEXES = {"UNIQUE": "uniqueness constraint"}


class Difference(BaseModel):
    name: str  # a property, or labels, type, source or target
    postgres: Any
    graph: Any


class Finding(BaseModel):
    kind: Literal["missing", "extra", "different", "duplicate", "unprojectable", "schema"]
    element: Literal["node", "edge", "row", "index"]
    table: str | None = None
    key: str
    tenant: str | None = None
    differences: list[Difference] = []
    reason: str | None = None
    dead_letter: str | None = None


class Findings(BaseModel):
    counts: dict[str, int] = {}
    listed: list[Finding] = []

    @property
    def total(self) -> int:
        return sum(self.counts.values())


class TenantDigests(BaseModel):
    tenant: str | None
    postgres: Digest
    graph: Digest


class Report(BaseModel):
    counts: dict[str, int]
    findings: list[Finding]
    truncated: bool  # whether there are more findings than are listed
    repaired: Findings | None = None
    dismissed: int
    unsettled: int  # rows that changed at every look, and are in neither digest
    caught_up: bool  # False if no worker was catching up, so that findings may be mere lag
    complete_through: datetime | None
    tenants: list[TenantDigests]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not (self.counts or self.unsettled)


def drift(comparison: Comparison, limit: int) -> Findings:
    """What a repair can mend."""
    sides, ledger = comparison.sides, comparison.ledger
    listed = [
        Finding(
            kind="schema",
            element="index",
            key=one.place,
            reason=f"The {_INDEXES.get(one.type, 'index')} is missing.",
        )
        for one in sides.missing_indexes()
    ]
    counts = Counter(finding.kind for finding in listed)
    wanted: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for number, (table, key, kind) in enumerate(ledger.verdicts(), len(listed)):
        counts[kind] += 1  # type: ignore[index]
        if number < limit:
            wanted[table][key] = kind
    for name in sides.kinds:
        # A row may be large, and a derived edge is costly to look up.
        for keys in chunks(wanted[name], 50 if name in sides.tables else limit + 1):
            listed += _describe(comparison, name, {key: wanted[name][key] for key in keys})
    return Findings(counts={str(kind): n for kind, n in counts.items()}, listed=listed[:limit])


def report(
    comparison: Comparison, tenant: str | None, limit: int, *, unsettled: int, caught_up: bool
) -> Report:
    sides, ledger = comparison.sides, comparison.ledger
    found = drift(comparison, limit)
    states, passed_over = LetterStates.read(sides.settings), 0
    for bad in ledger.rejections():
        if tenant not in (None, bad.tenant):
            continue
        if states.of(Letter.of(bad, LATEST)) == "dismissed":
            passed_over += 1
            continue
        found.counts["unprojectable"] = found.counts.get("unprojectable", 0) + 1
        if len(found.listed) < limit:
            found.listed.append(
                Finding(
                    kind="unprojectable",
                    element="row",
                    table=bad.table,
                    key=_shown(bad.key),
                    tenant=bad.tenant,
                    reason=bad.reason,
                    dead_letter=bad.row_id,
                )
            )
    digests = ledger.digests(tenant)
    owners = {owner for owner, _ in digests} | ({tenant} if tenant is not None else set())
    with sides.graph.reading() as tx:
        freshness = read_freshness(tx)
    return Report(
        counts=found.counts,
        findings=found.listed,
        truncated=found.total > len(found.listed),
        dismissed=passed_over,
        unsettled=unsettled,
        caught_up=caught_up,
        complete_through=freshness.complete_through,
        tenants=[
            TenantDigests(
                tenant=owner,
                postgres=digests.get((owner, POSTGRES), EMPTY),
                graph=digests.get((owner, GRAPH), EMPTY),
            )
            for owner in sorted(owners, key=lambda owner: owner or "")
        ],
    )


def _describe(comparison: Comparison, table: str, kinds: dict[str, Any]) -> list[Finding]:
    keys, shapes = list(kinds), ALL_KINDS[table]
    expected = {
        key: _flat(shapes[-1 if element.edge else 0], key, element.shape, element.properties)
        for key, (_, element) in comparison.expected.read(table, keys).items()
        if element
    }
    held = {
        found.key: _flat(shape, found.key, found.shape, found.properties)
        for shape in shapes
        for found in stored.read(comparison.sides.graph, [shape], keys)
    }
    findings = []
    for key, kind in kinds.items():
        ours, theirs = expected.get(key, {}), held.get(key, {})
        tenant = ours.get("tenant_id", theirs.get("tenant_id"))
        names = sorted(ours.keys() | theirs.keys()) if kind in ("different", "extra") else []
        is_node = isinstance(shapes[0], NodeKind) and "(type)" not in (ours or theirs)
        findings.append(
            Finding(
                kind=kind,
                element="node" if is_node else "edge",
                table=table,
                key=_shown(key.replace(stored.STRAY, "element ")),
                tenant=tenant if isinstance(tenant, str) else None,
                differences=[
                    Difference(
                        name=name, postgres=_shown(ours.get(name)), graph=_shown(theirs.get(name))
                    )
                    for name in names
                    if repr(ours.get(name)) != repr(theirs.get(name))
                ],
            )
        )
    return findings


def _flat(kind: Kind, key: str, shape: Any, properties: dict[str, Any]) -> dict[str, Any]:
    flat = dict(properties)
    for name in kind.times:
        if type(flat.get(name)) is int:
            flat[name] = to_datetime(flat[name]).isoformat()
    if isinstance(kind, NodeKind):
        return flat | {"(labels)": sorted(shape or kind.labels(key))}
    return flat | dict(zip(("(type)", "(source)", "(target)"), shape, strict=True))


def _shown(value: Any) -> Any:
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, list):
        return [_shown(item) for item in value[:10]]
    text = value if isinstance(value, str) else repr(value)
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"
