"""One look at a tenant's flows. What cannot be examined is put off, and holds up nothing else."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import TypeVar

from pipeline.audit.across import scanning
from pipeline.audit.across.listing import Key
from pipeline.audit.reading import Reading, begin
from pipeline.errors import PipelineError, TryLater
from pipeline.graph.connection import Graph, TooMuch
from pipeline.postgres.connection import Connection
from pipeline.settings import Settings
from pipeline.telemetry.logs import crash, log
from pipeline.webhooks import findings, touched
from pipeline.webhooks.examining import Examined, examine
from pipeline.webhooks.findings import Round

T = TypeVar("T")

_FAILURES = 12  # in one look, which is enough to single one flow out of thousands


def look(
    settings: Settings,
    graph: Graph,
    postgres: Connection,
    tenant: str,
    ids: set[str],
    began: datetime,
) -> Round:
    """Raises TryLater in an outage."""
    failures = 0

    def tried(work: Callable[[Reading], T]) -> T | None:
        nonlocal failures
        try:
            with begin(settings, graph, tenant, settings.transaction_timeout) as reading:
                return work(reading)
        except Exception as error:
            if isinstance(error, TryLater) and not isinstance(error, TooMuch):
                raise
            failures += 1
            why = {"why": str(error)} if isinstance(error, PipelineError) else crash(error)
            log.warning("some flows could not be examined", tenant=tenant, **why)
            return None

    def by_halves(some: list[Key]) -> Examined:
        if failures < _FAILURES and (whole := tried(partial(examine, flows=some))):
            return whole
        if len(some) <= 1 or failures >= _FAILURES:
            return Examined(failed={*some})
        examined = by_halves(some[: len(some) // 2])
        examined |= by_halves(some[len(some) // 2 :])
        return examined

    if (flows := tried(partial(touched.flows_of, ids=ids))) is not None:
        stored = findings.about(postgres, settings.name, tenant, flows, ids)
        named = {one.outcome_id for one in stored}
        if (there := tried(partial(_existing, ids=named)) if named else named) is not None:
            examined = by_halves([*flows])
            again = [flows[key] for key in examined.failed]
            return Round(settings, tenant, began, stored, examined, named - there, again)
    return Round(settings, tenant, began, [], Examined(), set(), ids)


def _existing(reading: Reading, ids: set[str]) -> set[str]:
    return {*scanning.these(reading, ids).ask("RETURN collect(n.outcome_id)")}
