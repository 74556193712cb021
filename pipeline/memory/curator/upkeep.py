"""Records of consolidations and reads, and forgetting."""

from collections import defaultdict
from datetime import datetime
from uuid import UUID

from pydantic import Field

from pipeline.memory.arguments import (
    Count,
    JsonObject,
    Moment,
    Name,
    Text,
    UserIdentifier,
    subject_of,
)
from pipeline.memory.curator.base import Calls, Stored, Written, write
from pipeline.memory.curator.rows import Row, Rows, fingerprint
from pipeline.memory.traits import Traits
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
        """Remove a user, and all that they gave and did not share."""
        subject = subject_of(self.tenant, user_identifier)
        with self._rows() as rows:
            if found := bool(rows.delete("users", user_id=subject)):
                rows.note_erasure()
        return self._forgotten(found, " An operator's `lineage forget --user` removes them now.")

    @write
    @Traits(destroys=True)
    def forget_entity(self, *, entity_id: UUID) -> Forgotten:
        """Remove an entity, its edges, the preferences on it, and the facts about its name. A
        shared one takes with it each user's own one."""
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
    gone = rows.query(
        """DELETE FROM lineage.memory_entities WHERE tenant_id = %(tenant)s AND (id = %(id)s
            OR %(shared)s AND user_id IS NOT NULL AND type = %(type)s
            AND coalesce(entity_ref = %(entity_ref)s, folded_name = %(folded_name)s))
        RETURNING name, aliases""",
        shared=entity["user_id"] is None,
        **{name: entity[name] for name in ("id", "type", "entity_ref", "folded_name")},
    )
    names = {folded_name(name) for one in gone for name in (one["name"], *(one["aliases"] or ()))}
    # Facts hang on a name, so they stay while another entity that their user sees bears it.
    bearers = defaultdict(set)
    for other in rows.query(
        """SELECT name, aliases, user_id FROM lineage.memory_entities WHERE tenant_id = %(tenant)s
        AND (aliases IS NOT NULL OR folded_name = ANY (%(names)s))""",
        names=[*names],
    ):
        for name in other["name"], *(other["aliases"] or ()):
            bearers[folded_name(name or "")].add(other["user_id"])
    for fact in rows.query(
        "SELECT DISTINCT subject, user_id FROM lineage.memory_facts WHERE tenant_id = %(tenant)s"
    ):
        name, user = folded_name(fact["subject"]), fact["user_id"]
        borne = bearers[name] & {None, user} if user else bearers[name]
        if name in names and entity["user_id"] in (None, user) and not borne:
            rows.delete("facts", **fact)


def _record(rows: Rows, table: str, key: str | None, values: Row) -> Stored:
    request = fingerprint(values)
    earlier, id_ = rows.repeated(table, request, key, values.get("user_id"))
    row = earlier or rows.insert(table, id=id_, request=request, **values)
    return Stored(id=row["id"], merged=bool(earlier))
