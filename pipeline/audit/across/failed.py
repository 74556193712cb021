"""The single failures behind a count of `failures`, latest first."""

from collections.abc import Iterator

from pydantic import Field

from pipeline.audit.across import batches, matching, scanning
from pipeline.audit.across.failures import CHOSEN, Choice, kind_of
from pipeline.audit.across.matching import STATUS
from pipeline.audit.across.paging import UNDATED, Page, Paged, Place, in_places, page_of
from pipeline.audit.across.scanning import TIME
from pipeline.audit.contract import Node
from pipeline.audit.flow.recovery import Recovery
from pipeline.audit.reading import Reading
from pipeline.changes.times import to_microseconds

_FAILED = f"""WHERE {CHOSEN} AND {STATUS} IN $failures RETURN collect([{TIME}, n.outcome_id])"""


class Failing(Choice, Paged):
    pass


class Fault(Node):
    error: str
    version: str | None
    retried: bool


class Failed(Page):
    listed = "failed"
    columns = tuple(name for name in Fault.model_fields if name not in ("placeholder", "depth"))

    failed: list[Fault] = Field(description="Each began here, and not in something it invoked.")


def failed(reading: Reading, asked: Failing) -> Failed:
    reading.note_all_letters()
    found, cursor = asked.page(_origins(reading, asked))
    return Failed(**page_of(reading, cursor), failed=found)


def _origins(reading: Reading, asked: Failing) -> Iterator[tuple[Place, Fault]]:
    given = asked.given | {"failures": matching.status_words(reading.settings, "failure")}
    start = -asked.after[0] if asked.after else None
    for part in scanning.by_time(reading, asked, start=start, backward=True):
        hits = sorted((UNDATED if t is None else -t, id_) for t, id_ in part.ask(_FAILED, **given))
        for nodes, grounds in batches.with_flows(reading, [id_ for _, id_ in hits]):
            recovery = Recovery(grounds.store)
            origins = {node.outcome_id: node for node in nodes if recovery.is_origin(node)}
            facts = {}
            if reading.settings.has_postgres:
                facts = reading.payloads.facts(origins, ("error_type", "version"))
            listed = []
            for id_, node in origins.items():
                error, version = facts.get(id_, (None, None))
                listed.append(
                    Fault(
                        **dict(node),
                        error=kind_of(node, error),
                        version=None if version is None else str(version),
                        retried=id_ in recovery.retried,
                    )
                )
            yield from in_places(listed, _place)


def _place(failure: Fault) -> Place:
    time = failure.created_at
    return -to_microseconds(time) if time else UNDATED, failure.outcome_id
