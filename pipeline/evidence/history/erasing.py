"""Takes erased rows out of the log. Their leaves keep only a hash, so every proof still holds."""

import secrets
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from typing import Any

import orjson
from psycopg import sql

from pipeline.changes.times import to_microseconds
from pipeline.evidence.erasure.erased import Erased
from pipeline.evidence.history import leaves, store
from pipeline.evidence.history.leaves import SALT_BYTES, Entry, Head
from pipeline.evidence.history.store import Log
from pipeline.evidence.history.versions import Sealed
from pipeline.evidence.scopes import Scope
from pipeline.postgres import history, rows
from pipeline.postgres.connection import Connection, scalar
from pipeline.postgres.slot import confirmed_through
from pipeline.postgres.source import SourceTable
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.reconcile.comparison import chunks

BLANK = "row_key = NULL, salt = NULL, erasable = NULL, lsn = NULL, entry = NULL"
_ERASE = f"""WITH gone AS (UPDATE lineage.history_leaves SET {BLANK}
        WHERE row_key = ANY (%(keys)b::bytea[]) AND log = %(log)s RETURNING position),
    amended AS (DELETE FROM lineage.history_amendments
        WHERE log = %(log)s AND position IN (TABLE gone) RETURNING acknowledged)
    SELECT ARRAY(TABLE gone), (SELECT count(*) FROM amended WHERE NOT acknowledged)"""
_BURY = """INSERT INTO lineage.history_tombstones SELECT unnest(%b::bytea[]), %s, %s
    ON CONFLICT (row_key) DO UPDATE SET lsn = excluded.lsn, erased_at = excluded.erased_at"""
_WORDS = """SELECT position, entry, erasable FROM lineage.history_leaves
    WHERE log = %s AND row_key IS NULL AND erasable IS NOT NULL"""
_RIGHTS = """UPDATE lineage.history_leaves SET salt = NULL WHERE false;
    UPDATE lineage.history_logs SET size = 0 WHERE false;
    INSERT INTO lineage.history_leaves SELECT * FROM lineage.history_leaves WHERE false;
    DELETE FROM lineage.history_amendments WHERE false;
    DELETE FROM lineage.history_tombstones WHERE false"""


class Eraser:
    """For one erasure. It does nothing where there is no history."""

    def __init__(self, postgres: Connection, scope: Scope) -> None:
        self._postgres, self._scope = postgres, scope
        state = history.state(postgres)
        self._is_on = bool(state and state.is_on)
        self._log = None
        if state and (state.is_on or state.pipeline):
            self._log = store.find(postgres, state, scope.tenant).id
        self._is_needed = self._is_on or bool(self._log)
        named = {"user": scope.user, "flow": scope.flow, "age": scope.before, "tenant": True}
        self.of = "expiry" if scope.is_expiry else next(n for n, given in named.items() if given)
        self._facts: dict[str, Any] = {"id": secrets.token_hex(8), "of": self.of}
        if self._is_needed:
            postgres.execute(_RIGHTS)  # so that it fails before anything is deleted
            self._facts["by"] = scalar(postgres, "SELECT current_user")

    def rows(self, table: str, keys: Collection[str], *, were_gone: bool = False) -> None:
        """In the transaction that has deleted them."""
        if self._is_needed and keys and table in (OUTCOMES.name, LINKS.name):
            with store.locked(self._postgres, [self._scope.tenant]) as logs:
                own = [leaves.row_key(self._scope.tenant, table, key) for key in keys]
                self._erase(logs[self._scope.tenant], own, 0 if were_gone else len(own))

    def payloads(self, table: Sealed, keys: Collection[str]) -> None:
        """In the transaction that has blanked them. What the agents did keeps its history."""
        postgres, tenant = self._postgres, self._scope.tenant
        for some in chunks(keys if self._is_needed else ()):
            with store.locked(postgres, [tenant]) as logs:
                own = {key: leaves.row_key(tenant, OUTCOMES.name, key) for key in some}
                if "payload" in table.source.their_types:  # then versions have values out of it
                    self._erase(logs[tenant], [*own.values()], 0)
                postgres.execute(
                    "UPDATE lineage.history_leaves SET erasable = NULL WHERE row_key = ANY (%b)",
                    ([*own.values()],),
                )
                heads = store.heads_of(postgres, [logs[tenant].id], own.values())
                when = store.now(postgres)
                for values, digest in [*table.read(postgres, some)]:
                    key = own[values["outcome_id"]]
                    logs[tenant].version(
                        key, heads.get(key), OUTCOMES.name, values, when, "erasure", digest=digest
                    )

    def _erase(self, log: Log, keys: list[bytes], rows: int) -> None:
        postgres, before = self._postgres, self._scope.before
        heads = store.heads_of(postgres, [log.id], keys).values() if before else ()
        # Their time was set back unseen, or they would not be old enough.
        early = sum(_is_outcome_since(head, to_microseconds(before)) for head in heads)
        given = {"keys": keys, "log": log.id}
        positions, amended = postgres.execute(_ERASE, given, prepare=False).fetchall()[0]
        if self._is_on:
            postgres.execute(_BURY, (keys, *store.now(postgres)))
        found = {"leaves": leaves.runs(positions), "findings": amended + early}
        log.note("erasure", rows=rows, **self._facts, **found)
        self._log = log.id
        self._drop_words({*positions})

    def remains(self, erased: Erased, tables: Mapping[str, SourceTable]) -> None:
        """Erases the versions of rows that had left Postgres before, by whatever way."""
        postgres, scope = self._postgres, self._scope
        if not self._log or scope.user is not None:
            return
        held: set[str] = set()  # keys of both tables
        for table in OUTCOMES, LINKS:  # links are found by their outcomes
            covered, sealed = set(), Sealed.of(postgres, tables[table.name])
            for entry in self._versions(table.name):
                key, place = leaves.key_in(entry), table.place(entry["row"])
                if place.flow in scope.spared or not held.isdisjoint(place.outcomes[-1:]):
                    held.add(key)
                elif key in erased.keys[table.name] or erased.covers(table.name, entry["row"]):
                    covered.add(key)
            for keys in chunks(covered - held):
                present = (one.values for one in sealed.read(postgres, keys))
                there = {row[table.key[0]] for row in present if row["tenant_id"] == scope.tenant}
                self.rows(table.name, gone := {*keys} - there, were_gone=True)
                erased.keys[table.name].update(gone)

    def _versions(self, table: str) -> Iterator[Entry]:
        query = sql.SQL("SELECT entry FROM lineage.history_leaves WHERE log = {} AND entry ^@ {}")
        with closing(
            rows.stream(self._postgres, query.format(self._log, f'{{"table":"{table}"'))
        ) as found:
            yield from filter(None, (store.version_in(text) for (text,) in found))

    def finish(self) -> None:
        if self._log:
            self._drop_words(set())
        if self._log and self._scope.whole:
            query = "UPDATE lineage.history_logs SET tenant_id = NULL WHERE id = %s"
            self._postgres.execute(query, (self._log,))

    def _drop_words(self, erased: set[int]) -> None:
        """A reason can quote a row, and a hold names its flow."""
        scope, gone = self._scope, []
        for position, text, erasable in self._postgres.execute(_WORDS, (self._log,)).fetchall():
            note, flow = orjson.loads(text), orjson.loads(erasable[SALT_BYTES:]).get("flow")
            old = scope.before and to_microseconds(note["at"]) < to_microseconds(scope.before)
            named = flow and flow not in scope.spared and (flow == scope.flow or old)
            if scope.whole or named or not erased.isdisjoint(leaves.positions_in(note, position)):
                gone.append(position)
        if gone:
            self._postgres.execute(
                "UPDATE lineage.history_leaves SET erasable = NULL "
                "WHERE log = %s AND position = ANY (%s)",
                (self._log, gone),
            )


def _is_outcome_since(head: Head, microseconds: int) -> bool:
    if head.values is None or head.entry["table"] != OUTCOMES.name:
        return False
    return bool(head.values.get("created_at", "") >= leaves.time_text(microseconds))


class Tombstones:
    """One has done its work once the connector has stored a later position, and so will not send
    the row again, and the sealer has passed all that was sent until then."""

    def __init__(self, postgres: Connection, slot: str) -> None:
        self._postgres, self._slot = postgres, slot
        self._look()

    def _look(self) -> None:
        self._confirmed = confirmed_through(self._postgres, self._slot)
        self._at = scalar(self._postgres, "SELECT clock_timestamp()")

    def drop_spent(self, sealed_through: int) -> None:
        """After a restore the WAL may never get as far, so a day is enough too."""
        if sealed_through >= to_microseconds(self._at):
            self._postgres.execute(
                """DELETE FROM lineage.history_tombstones WHERE erased_at < %(at)s
                AND (lsn <= %(lsn)s OR erased_at < %(at)s - interval '1 day')""",
                {"at": self._at, "lsn": self._confirmed},
            )
            self._look()
