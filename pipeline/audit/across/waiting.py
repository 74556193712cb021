"""`waiting`: the questions that nobody has answered, oldest first."""

from collections.abc import Iterator
from datetime import UTC, datetime

from pydantic import BaseModel, Field

from pipeline.audit.across import batches, matching, scanning
from pipeline.audit.across.paging import Page, Paged, Period, in_places, page_of, time_place
from pipeline.audit.contract import Node, Properties
from pipeline.audit.flow.recovery import OPEN, PEOPLE, Recovery
from pipeline.audit.flow.store import Store
from pipeline.audit.reading import Reading
from pipeline.record.statuses import word


class Unanswered(Period, Paged):
    pass


class OpenQuestion(BaseModel):
    outcome_id: str = Field(description="The open outcome, or the one that asked if there is none.")
    correlation_id: str | None
    workflow_id: str | None
    asked_by: str | None = Field(description="The source that escalated, or paused.")
    asked_of: str | None = Field(description="The source that is to answer, or else its id.")
    status: str | None
    summary: str | None
    since: datetime | None
    waited_seconds: float | None
    properties: Properties


class Waiting(Page):
    listed = "waiting"
    columns = tuple(OpenQuestion.model_fields)

    total: int
    waiting: list[OpenQuestion]


def waiting(reading: Reading, asked: Unanswered) -> Waiting:
    reading.note_all_letters()
    match = matching.results(reading.settings, *OPEN, unanswered=True)
    ids = [id_ for some in scanning.meeting(reading, match, asked) for id_ in some]
    found = [
        one
        for nodes, grounds in batches.with_flows(reading, ids)
        for one in questions(grounds.store, nodes)
    ]
    listed, cursor = asked.page(in_places(found, lambda q: (time_place(q.since), q.outcome_id)))
    return Waiting(**page_of(reading, cursor), total=len(found), waiting=listed)


def questions(store: Store, nodes: list[Node]) -> Iterator[OpenQuestion]:
    """Those that these outcomes stand for. The store holds their flows."""
    recovery = Recovery(store)
    for node in filter(recovery.waits, nodes):
        into, out_of = (links.get(node.outcome_id, ()) for links in (store.into, store.out_of))
        # A pause is passed up through all that is around it.
        inner = (store.nodes[edge.target] for edge in out_of if edge.relation == "invoked")
        if node.result == "paused" and any(map(recovery.waits, inner)):
            continue
        if put := next((edge for edge in out_of if edge.relation == "escalated-to"), None):
            by, of, since = node.source_id, put.target, put.created_at or node.finished_at
        elif asking := next((edge for edge in into if edge.relation == "escalated-to"), None):
            asker = store.nodes[asking.source]
            by, of = asker.source_id or asker.outcome_id, node.source_id or node.outcome_id
            since = node.created_at or asking.created_at
        elif word(node.source_type) in PEOPLE:
            by, of, since = None, node.source_id or node.outcome_id, node.created_at
        else:
            by, of, since = node.source_id, None, node.finished_at
        yield OpenQuestion(
            **node.model_dump(include=set(OpenQuestion.model_fields)),
            asked_by=by,
            asked_of=of,
            since=since,
            waited_seconds=since and round((datetime.now(UTC) - since).total_seconds(), 3),
        )
