"""`lineage verify` and `lineage rebuild`."""

from functools import partial

from pipeline.bookkeeping import verifications
from pipeline.bookkeeping.waiting import pass_mark
from pipeline.changes.marks import KEYS_PER_REPAIR, Repair
from pipeline.errors import PipelineError
from pipeline.graph import stored
from pipeline.graph.connection import Graph
from pipeline.projections.configuration import mapping_of
from pipeline.reconcile.comparison import Comparison
from pipeline.reconcile.lease import announced
from pipeline.reconcile.ledger import Ledger
from pipeline.reconcile.refill import refill
from pipeline.reconcile.repair import (
    mend_letters,
    mend_suspects,
    recount,
    remove_strays,
    repair_keys,
    restore_schema,
)
from pipeline.reconcile.report import Findings, Report, drift, report
from pipeline.reconcile.rewrite import CHUNK, rewrite
from pipeline.reconcile.sides import Progress, Sides, no_progress, open_sides, require_plausible
from pipeline.settings import Settings
from pipeline.telemetry.logs import log

LISTED = 1_000


def verify(
    settings: Settings,
    *,
    tenant: str | None = None,
    repair: bool = False,
    force: bool = False,
    limit: int = LISTED,
    progress: Progress = no_progress,
) -> Report:
    """Compare the graph with Postgres. With `repair`, the report is of the mended graph."""
    with (
        Graph(settings) as graph,
        open_sides(settings, mapping_of(settings), graph) as sides,
        Ledger() as ledger,
    ):
        comparison = Comparison(sides, ledger, progress)
        comparison.scan(sides.kinds, tenant)
        caught_up = comparison.settle(partial(pass_mark, settings, graph))
        if not repair:
            return _conclude(comparison, tenant, limit, caught_up, may_lag=not caught_up)

        found = drift(comparison, limit)
        if found.total and not force:
            require_plausible(sides)
        # Removing duplicates takes edges with it, whoever's they are.
        removed_duplicates = restore_schema(sides)
        scope = Repair(reason="verify --repair", tenant=None if removed_duplicates else tenant)
        if removed_duplicates or ledger.count_suspects() > KEYS_PER_REPAIR:
            return _repair_whole(sides, scope, tenant, limit, progress, found)
        for name in sides.tables:
            for keys in ledger.suspects(name, KEYS_PER_REPAIR):
                repair_keys(sides, name, stored.split_strays(keys)[0], scope.reason)
        remove_strays(sides, ledger)
        mend_letters(sides, ledger, scope, progress)
        if found.total:
            recount(graph, sides.identity, tenant)
        return _conclude(comparison, tenant, limit, _settle_mended(comparison), found)


def rebuild(
    settings: Settings,
    *,
    tenant: str | None = None,
    force: bool = False,
    limit: int = LISTED,
    progress: Progress = no_progress,
) -> Report:
    """Re-project every row, sweep what no row supports, and compare."""
    with (
        Graph(settings) as graph,
        open_sides(settings, mapping_of(settings), graph) as sides,
    ):
        if not force:
            require_plausible(sides)
        scope = Repair(reason="rebuild", tenant=None if restore_schema(sides) else tenant)
        return _repair_whole(sides, scope, tenant, limit, progress, None)


def _repair_whole(
    sides: Sides,
    scope: Repair,
    tenant: str | None,
    limit: int,
    progress: Progress,
    found: Findings | None,
) -> Report:
    """`found` is what verify has seen. A rebuild has seen nothing, and writes every row first."""
    with Ledger() as ledger:
        comparison = Comparison(sides, ledger, progress)
        with announced(sides, scope) as lease:
            if found is None:
                refill(sides, scope.tenant, progress, comparison.take_written)
                recount(sides.graph, sides.identity, scope.tenant)
            taken = lease.take()  # the comparison answers every request up to here,
            if found is None:  # but one that is newer than our mark needs newer rows than ours
                taken = [queued for queued in taken if queued.due == lease.mark]
            comparison.scan(sides.kinds, scope.tenant)
            mend_suspects(sides, ledger, progress)
            mend_letters(sides, ledger, scope, progress)
            if ledger.count_suspects():
                recount(sides.graph, sides.identity, scope.tenant)
            lease.finish(taken)
        return _conclude(comparison, tenant, limit, _settle_mended(comparison), found)


def _settle_mended(comparison: Comparison) -> bool:
    """Where no worker brings the rows that have changed since the mending, we do it ourselves."""
    sides = comparison.sides
    if comparison.settle(partial(pass_mark, sides.settings, sides.graph)):
        return True
    for name, source in sides.tables.items():
        for suspects in comparison.ledger.suspects(name, CHUNK):
            keys = stored.split_strays(suspects)[0]
            comparison.look_after_mending(name, keys, rewrite(sides, source, keys))
    comparison.settle_pairs()
    return False


def _conclude(
    comparison: Comparison,
    tenant: str | None,
    limit: int,
    caught_up: bool,
    repaired: Findings | None = None,
    *,
    may_lag: bool = False,
) -> Report:
    unsettled = comparison.drop_unsettled()
    made = report(comparison, tenant, limit, unsettled=unsettled, caught_up=caught_up)
    differences = sum(n for kind, n in made.counts.items() if kind != "unprojectable")
    # Drift is proven only past a mark, and its absence only if every row was compared.
    if tenant is None and not (may_lag if differences else unsettled):
        try:
            verifications.record(comparison.sides.graph, differences)
        except PipelineError as error:
            log.warning("this verify will not show in the metrics", why=str(error))
    return made.model_copy(update={"repaired": repaired})
