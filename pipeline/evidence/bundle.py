"""Makes a flow's bundle, from a graph that is shown to agree with the rows."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import IO, get_args

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline.audit import Auditor, AuditRequest, Options
from pipeline.audit.auditor import AnyAnswer
from pipeline.audit.contract import QueryType
from pipeline.audit.exports.pictures import to_svg
from pipeline.audit.flow.store import PARENT_OF
from pipeline.bookkeeping.waiting import wait_until_projected
from pipeline.errors import BadRecord, CannotRun, TryLater
from pipeline.evidence import archive, flow_rows, report
from pipeline.evidence.archive import FlowManifest
from pipeline.evidence.flow_rows import FlowRows
from pipeline.evidence.history import waiting
from pipeline.evidence.scopes import Scope
from pipeline.graph import stored
from pipeline.graph.connection import Graph
from pipeline.postgres import rows
from pipeline.projections.configuration import mapping_of
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.reconcile.comparison import chunks
from pipeline.reconcile.ledger import fingerprint
from pipeline.reconcile.sides import Sides, open_sides
from pipeline.settings import Settings

_TRIES = 3
_WHOLE = Options(depth=10_000)


def make(
    settings: Settings, tenant: str, flow: str, key: Ed25519PrivateKey, file: IO[bytes], wait: float
) -> FlowManifest:
    """Raises NotFound if the tenant has no such flow."""
    with Graph(settings) as graph, open_sides(settings, mapping_of(settings), graph) as sides:
        answers, found = _at_rest(sides, Scope(tenant, flow), wait)
    trace, fresh = answers[0], [answer.complete_through for answer in answers]
    manifest = FlowManifest(
        tenant_id=tenant,
        correlation_id=flow,
        created_at=datetime.now(UTC),
        complete_through=min(filter(None, fresh)) if all(fresh) else None,
        truncated_by=sorted({limit for answer in answers for limit in answer.truncated_by}),
        rows={table: len(own) for table, own in found.items()},
        amendments=max(len(answer.amendments or ()) for answer in answers),
    )
    files = {
        "report.html": report.of_flow(manifest, answers).encode(),
        "flow.svg": to_svg(trace).encode(),
        **{f"answers/{a.query_type}.json": a.model_dump_json(indent=2).encode() for a in answers},
        **flow_rows.to_files(found),
    }
    if sum(map(len, files.values())) > archive.MOST_BYTES:
        raise CannotRun(
            f"This flow's bundle would be over the limit of {archive.MOST_BYTES:,} bytes."
        )
    packer = archive.Packer(file)
    for name, data in files.items():
        packer.add(name, [data])
    packer.seal(manifest, key)
    return manifest


def _at_rest(sides: Sides, scope: Scope, wait: float) -> tuple[list[AnyAnswer], FlowRows]:
    """Answers, and rows that were the same before and after them."""
    auditor, flow = Auditor(sides.settings, sides.graph, scope.tenant), scope.flow or ""
    named: dict[str, set[str]] = {}
    for _ in range(1 + _TRIES):  # the first may only learn which rows the answers reach
        before = flow_rows.read(sides, scope, named)
        if not wait_until_projected(sides.settings, sides.graph, timeout=wait):
            raise TryLater("The graph did not catch up in time. See `lineage status`, or --wait.")
        if sides.settings.log.ours:  # so that the answers say what was amended
            waiting.catch_up(sides.settings)
        requests = (
            AuditRequest(query_type=kind, correlation_id=flow) for kind in get_args(QueryType)
        )
        answers = [auditor.answer(request, _WHOLE) for request in requests]
        named = _named_in(answers)
        wrong = next(_disagreements(sides, before, named), None)
        if flow_rows.read(sides, scope, named) == before:
            if wrong:
                raise CannotRun(
                    f"The graph and Postgres differ at {wrong}, so nothing was signed. "
                    f"Run `lineage verify --repair --tenant {scope.tenant}`."
                )
            return answers, before
    raise TryLater("The flow's rows keep changing. Try again once it has ended.")


def _named_in(answers: list[AnyAnswer]) -> dict[str, set[str]]:
    nodes = [n for a in answers for n in (*a.subgraph_nodes, *(c.outside for c in a.crossings))]
    edges = [edge for a in answers for edge in (*a.edges, *a.crossings)]
    return {
        OUTCOMES.name: {node.outcome_id for node in nodes if not node.placeholder},
        # The child's row shows a link from its parent.
        LINKS.name: {edge.link_id for edge in edges if edge.link_id != PARENT_OF + edge.target},
    }


def _disagreements(sides: Sides, found: FlowRows, named: dict[str, set[str]]) -> Iterator[str]:
    for name, own in found.items():
        source, table = sides.tables[name], sides.tables[name].table
        yield from named[name] - own.keys()
        for keys in chunks(own):
            held: dict[str, list[bytes]] = {key: [] for key in keys}
            for one in stored.read(sides.graph, table.kinds, keys):
                held.setdefault(one.key, []).append(fingerprint(one.shape, one.properties))
            for row in list(rows.read(sides.postgres, source, keys)):
                key = table.key_of(row) or ""
                try:
                    element = table.element(row)
                except BadRecord:  # the answers list its dead letter
                    yield from {key} & named[name]
                    continue
                if held[key] != [fingerprint(element.shape, element.properties)]:
                    yield key
