"""A seeded write load: inserts, updates and deletes, with the odd change of key or tenant."""

import random
import threading
from contextlib import suppress

import psycopg
from psycopg.errors import ForeignKeyViolation, UniqueViolation

from tests.support.oracle import RELATIONS
from tests.support.stores import TENANTS

_A_LINK = "(SELECT id FROM agent_lineage_links WHERE target_id = %(key)s LIMIT 1)"
_STATEMENTS = {
    """INSERT INTO outcomes (outcome_id, tenant_id, status, source_type, source_id, created_at)
    VALUES (%(key)s, %(tenant)s, %(text)s, 'agent', %(agent)s, now()) ON CONFLICT DO NOTHING""": 20,
    "UPDATE outcomes SET status = %(text)s, ended_at = now() WHERE outcome_id = %(key)s": 14,
    """UPDATE outcomes SET source_type = 'agent', source_id = %(agent)s
    WHERE outcome_id = %(key)s""": 6,
    """INSERT INTO agent_lineage_links (tenant_id, source_id, target_id, relation, created_at)
    VALUES (%(tenant)s, %(sibling)s, %(key)s, 'escalated-to', now())""": 6,
    """INSERT INTO agents (tenant_id, agent_id, escalation_path)
    VALUES (%(tenant)s, %(agent)s, ARRAY[%(boss)s])
    ON CONFLICT (tenant_id, agent_id) DO UPDATE SET escalation_path = ARRAY[%(boss)s]""": 3,
    "DELETE FROM agents WHERE tenant_id = %(tenant)s AND agent_id = %(agent)s": 1,
    f"""UPDATE agent_lineage_links SET relation = 'depends-on', source_type = 'agent',
    source_id = %(agent)s, target_type = 'tool' WHERE id = {_A_LINK}""": 2,
    "DELETE FROM outcomes WHERE outcome_id = %(key)s": 10,
    """INSERT INTO agent_lineage_links (tenant_id, source_id, target_id, relation, context)
    VALUES (%(tenant)s, %(other)s, %(key)s, %(relation)s,
            jsonb_build_object('correlation_id', %(text)s::text))""": 20,
    f"""UPDATE agent_lineage_links SET source_id = %(other)s, relation = %(relation)s,
    source_type = NULL, target_type = NULL WHERE id = {_A_LINK}""": 12,
    f"DELETE FROM agent_lineage_links WHERE id = {_A_LINK}": 15,
    "UPDATE outcomes SET outcome_id = %(other)s WHERE outcome_id = %(key)s": 1,
    "UPDATE outcomes SET tenant_id = %(stranger)s WHERE outcome_id = %(key)s": 1,
    f"UPDATE agent_lineage_links SET tenant_id = %(stranger)s WHERE id = {_A_LINK}": 1,
}
# Of a tenant that amends nothing.
HONEST = "honest"
_HONEST = {
    f"""INSERT INTO outcomes (outcome_id, tenant_id, status, payload)
    VALUES ('h' || %(key)s, '{HONEST}', 'started', '1') ON CONFLICT DO NOTHING""": 10,
    f"""UPDATE outcomes SET status = 'success', payload = to_jsonb(%(text)s::text)
    WHERE outcome_id = (SELECT max(outcome_id) FROM outcomes
        WHERE tenant_id = '{HONEST}' AND status = 'started')""": 10,
}
_ONE, _OTHER, _STEP = (
    f"md5(%(tenant)s::text || %({name})s::text)::uuid" for name in ("agent", "boss", "relation")
)
_MEMORY = {
    f"""INSERT INTO lineage.memory_entities (tenant_id, id, type, name, folded_name)
    VALUES (%(tenant)s::text, {_OTHER}, 'PERSON', %(text)s::text, 'x') ON CONFLICT (id) DO UPDATE
    SET name = excluded.name, type = (ARRAY['EVENT', 'OBJECT'])[length(%(key)s::text) %% 3 / 2 + 1]
    """: 8,
    f"""INSERT INTO lineage.memory_relations (tenant_id, source_id, target_id, type)
    VALUES (%(tenant)s::text, {_ONE}, {_OTHER}, %(relation)s)""": 6,
    """WITH someone AS (INSERT INTO lineage.memory_users (tenant_id, user_id)
        VALUES (%(tenant)s::text, %(agent)s::text) ON CONFLICT DO NOTHING)
    INSERT INTO lineage.memory_facts (tenant_id, user_id, subject, predicate, object)
    VALUES (%(tenant)s::text, %(agent)s::text, %(boss)s, 'knows', %(text)s)""": 4,
    "DELETE FROM lineage.memory_users WHERE tenant_id = %(tenant)s AND user_id = %(boss)s": 1,
    f"DELETE FROM lineage.memory_entities WHERE id = {_ONE}": 2,
    f"""WITH trace AS (INSERT INTO lineage.memory_traces (tenant_id, id, session_id, task)
        VALUES (%(tenant)s::text, {_STEP}, 's', %(text)s))
    INSERT INTO lineage.memory_steps (tenant_id, id, trace_id, step_number)
    VALUES (%(tenant)s::text, {_STEP}, {_STEP}, 1)""": 4,
    f"""INSERT INTO lineage.memory_touches (tenant_id, step_id, entity_id)
    VALUES (%(tenant)s::text, {_STEP}, {_ONE})""": 4,
    f"""INSERT INTO lineage.memory_tool_calls (tenant_id, step_id, tool_name, status)
    VALUES (%(tenant)s::text, {_STEP}, %(agent)s, 'success')""": 4,
    f"DELETE FROM lineage.memory_traces WHERE id = {_STEP}": 1,
    """INSERT INTO lineage.memory_journal_nodes (tenant_id, type, name, description)
    VALUES (%(tenant)s, 'Insight', %(agent)s, %(text)s), (%(tenant)s, 'Lesson', %(boss)s, '')
    ON CONFLICT (tenant_id, name, type) DO UPDATE SET description = excluded.description""": 4,
    """INSERT INTO lineage.memory_journal_edges VALUES
    (%(tenant)s, gen_random_uuid(), 'CAUSING', 'Insight', %(agent)s, 'Lesson', %(boss)s)""": 4,
    "DELETE FROM lineage.memory_journal_nodes WHERE tenant_id = %(tenant)s AND name = %(boss)s": 1,
}


class Load:
    """Writes to the keys that `Rig.fill` makes, and goes on when Postgres comes back."""

    def __init__(self, rig, seed, keys, per_second=100, memory=False, honest=False):
        self._statements = _STATEMENTS | (_MEMORY if memory else {}) | (_HONEST if honest else {})
        self.commits = 0
        self._url, self._keys, self._pause = rig.url, keys, 1 / per_second
        self._random = random.Random(seed)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._stop.set()
        self._thread.join()

    def _run(self):
        while not self._stop.wait(0.05):
            with (
                suppress(psycopg.OperationalError),
                psycopg.connect(self._url, autocommit=True) as postgres,
            ):
                while not self._stop.wait(self._pause):
                    with suppress(UniqueViolation, ForeignKeyViolation):
                        postgres.execute(*self._next())
                        self.commits += 1

    def _next(self):
        chance = self._random
        (statement,) = chance.choices(list(self._statements), list(self._statements.values()))
        # Few keys get most of the writes, so that changes of one row meet each other.
        key, other = (int(self._keys * chance.random() ** 3) for _ in range(2))
        return statement, {
            "key": f"o{key}",
            "other": f"o{other}",
            "sibling": f"o{other - other % 4 + key % 4}",  # of the same tenant
            "agent": f"agent{chance.randrange(3)}",
            "boss": f"agent{chance.randrange(4)}",
            "tenant": TENANTS[key % 4],
            "stranger": chance.choice(TENANTS),
            "relation": chance.choice(RELATIONS),
            "text": f"v{chance.randrange(1000)}",
        }
