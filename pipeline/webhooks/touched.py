"""Which flows a change can give a finding, or take one from."""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any

from confluent_kafka import Message

from pipeline.audit.across import matching, scanning
from pipeline.audit.across.listing import KEY, Key
from pipeline.audit.across.matching import STATUS
from pipeline.audit.flow.recovery import OPEN
from pipeline.audit.reading import Reading
from pipeline.changes.envelope import Change, Decoder
from pipeline.changes.times import to_microseconds
from pipeline.errors import BadRecord
from pipeline.graph.cypher import any_type
from pipeline.limits import ID_CHARACTERS
from pipeline.projections.checks import tenant_of
from pipeline.projections.lineage import LINK, LINKS, OUTCOMES

_TABLES = {table.name: table for table in (OUTCOMES, LINKS)}

_AT = """UNWIND $ids AS id MATCH (n:Outcome) USING INDEX n:Outcome(outcome_id)
    WHERE n.outcome_id = id"""
_EFFECTS = f"""{_AT} MATCH (n)-[r:{any_type(LINK)}]->(effect)
    WHERE NOT effect.outcome_id IN $ids AND r.tenant_id = $tenant
    RETURN collect(DISTINCT effect.outcome_id)"""
_CHILDREN = """UNWIND $ids AS id MATCH (n:Outcome) USING INDEX n:Outcome(causation_id)
    WHERE n.causation_id = id AND n.tenant_id = $tenant RETURN collect(n.outcome_id)"""
# These may have been waiting for one of them.
_ASKING = f"""{_AT} WITH n AS answer MATCH (answer)<-[r:{any_type(LINK)}]-(n)
    WHERE NOT n.outcome_id IN $ids AND r.tenant_id = $tenant
        AND (r:`escalated-to` OR {STATUS} IN $open)
    RETURN collect(DISTINCT n.outcome_id)"""
_KEYS = f"WITH {KEY} AS key, min(n.outcome_id) AS id RETURN collect([key, id])"


def outcomes_in(decoder: Decoder, record: Message, began: datetime) -> Iterator[tuple[str, str]]:
    """The tenant and id of the outcome that it writes, or links a cause to.

    A delete counts for nothing. Expiry takes a check before its action, and that is no violation.
    """
    try:
        change = decoder.read(record)
    except BadRecord:
        return
    if not (isinstance(change, Change) and change.table in _TABLES and change.after):
        return
    row, table = change.after, _TABLES[change.table]
    if change.before == row or (change.operation == "snapshot" and not _is_since(row, began)):
        return
    tenant = tenant_of(row)
    if tenant and len(tenant) <= ID_CHARACTERS and "\0" not in tenant:
        yield from ((tenant, id_) for id_ in table.place(row).outcomes[-1:] if "\0" not in id_)


def _is_since(row: dict[str, Any], began: datetime) -> bool:
    """A recovery's snapshot has all history, and also the rows that the log had lost."""
    try:
        return to_microseconds(row.get("created_at")) >= to_microseconds(began)
    except ValueError:
        return False


def flows_of(reading: Reading, ids: Collection[str]) -> dict[Key, str]:
    """Theirs, and those of all that is downstream of them; each with one of its outcomes."""
    settings, reached, frontier = reading.settings, set(ids), sorted(ids)
    queries = [_EFFECTS, _CHILDREN] if settings.parent_links else [_EFFECTS]
    while frontier:
        found = {
            id_
            for some in scanning.chunks(frontier)
            for q in queries
            for id_ in reading.ask(q, ids=some)
        }
        frontier = sorted(found - reached)
        reached |= found
    still = matching.status_words(settings, *OPEN)
    for some in scanning.chunks([*ids]):
        reached.update(reading.ask(_ASKING, ids=some, open=still))
    parts = (scanning.these(reading, some) for some in scanning.chunks([*reached]))
    return {(flow, lone): id_ for part in parts for (flow, lone), id_ in part.ask(_KEYS)}
