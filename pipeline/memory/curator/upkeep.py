"""Records of consolidations and reads, and forgetting."""

from datetime import datetime
from uuid import UUID

from pydantic import Field

from pipeline.memory.curator.base import Calls, Stored, Written, write
from pipeline.memory.curator.rows import Row, Rows, fingerprint
from pipeline.memory.traits import Traits
from pipeline.memory.values import (
    Count,
    JsonObject,
    Moment,
    Name,
    Text,
    UserIdentifier,
    subject_of,
)
from pipeline.projections.memory.search import folded_name


class Forgotten(Written):
    found: bool = Field(description="False if it was gone already.")
    remains: str = Field(description="Where copies of what was forgotten still are.")
    remains_until: datetime | None = Field(
        description="When Kafka will have dropped them. Null if never, or if Kafka did not say."
    )


class UpkeepCalls(Calls):
    @write
    @Traits(repeat_adds=True)
    def record_run(
        self,
        *,
        kind: Name,
        started_at: Moment,
        completed_at: Moment,
        stats: JsonObject | None = None,
        key: Name | None = None,
    ) -> Stored:
        """A consolidation, such as a search for duplicates, has run."""
        values = {"started_at": started_at, "completed_at": completed_at, "stats": stats}
        with self._rows() as rows:
            return _record(rows, "runs", key, values | {"kind": kind})

    @write
    @Traits(repeat_adds=True)
    def record_read(
        self,
        *,
        kind: Name,
        query: Text,
        user_identifier: UserIdentifier | None = None,
        result_count: Count | None = None,
        metadata: JsonObject | None = None,
        key: Name | None = None,
    ) -> Stored:
        """Someone read memory. Reads record nothing by themselves."""
        values = {"kind": kind, "query": query, "result_count": result_count, "metadata": metadata}
        with self._rows() as rows:
            return _record(rows, "reads", key, values | {"user_id": rows.user(user_identifier)})

    @write
    @Traits(destroys=True)
    def forget_subject(self, *, user_identifier: UserIdentifier) -> Forgotten:
        """Remove a user, all that is theirs, and what they alone asserted."""
        subject = subject_of(self.tenant, user_identifier)
        with self._rows() as rows:
            if found := bool(rows.delete("users", user_id=subject)):
                rows.note_erasure()
        return self._forgotten(found, " An operator's `lineage forget --user` removes them now.")

    @write
    @Traits(destroys=True)
    def forget_entity(self, *, entity_id: UUID) -> Forgotten:
        """Remove an entity, its edges, the preferences on it, and the facts about its name."""
        with self._rows() as rows:
            if entity := rows.find("entities", id=entity_id):
                _remove_entity(rows, entity)
                rows.note_erasure()
        return self._forgotten(entity is not None)

    def _forgotten(self, found: bool, advice: str = "") -> Forgotten:
        remains = "Kafka keeps old versions of the rows until its retention passes."
        until = self._services.log_expiry()
        return Forgotten(found=found, remains=remains + advice, remains_until=until)


def _remove_entity(rows: Rows, entity: Row) -> None:
    rows.delete("entities", id=entity["id"])
    # Facts hang on a name, so they stay while another entity bears it.
    names = {folded_name(name) for name in (entity["name"], *(entity["aliases"] or ()))}
    names = {name for name in names if not rows.find("entities", folded_name=name)}
    for other in rows.query(
        """SELECT DISTINCT unnest(aliases) AS alias FROM lineage.memory_entities
        WHERE tenant_id = %(tenant)s"""
    ):
        names.discard(folded_name(other["alias"] or ""))
    for fact in rows.query(
        "SELECT DISTINCT subject FROM lineage.memory_facts WHERE tenant_id = %(tenant)s"
    ):
        if folded_name(fact["subject"]) in names:
            rows.delete("facts", **fact)


def _record(rows: Rows, table: str, key: str | None, values: Row) -> Stored:
    request = fingerprint(values)
    earlier, id_ = rows.repeated(table, request, key)
    row = earlier or rows.insert(table, id=id_, request=request, **values)
    return Stored(id=row["id"], merged=bool(earlier))
