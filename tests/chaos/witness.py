"""Knows from triggers what was done to the rows, and holds history to exactly that."""

import json

from pipeline.evidence.history import store
from pipeline.evidence.history.verifying import Check
from pipeline.postgres import history
from pipeline.postgres.connection import connect
from tests.support.load import HONEST
from tests.support.stores import TENANTS

_TRIGGERS = """
CREATE TABLE witnessed (tenant text, key text, amends boolean, moves boolean);
CREATE FUNCTION witness() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO witnessed
    SELECT coalesce(OLD.tenant_id, NEW.tenant_id), to_jsonb(OLD) ->> TG_ARGV[0],
        TG_OP <> 'INSERT' AND to_jsonb(OLD) IS DISTINCT FROM to_jsonb(NEW),
        OLD.tenant_id <> NEW.tenant_id;
    RETURN NULL;
END $$;
CREATE TRIGGER witness AFTER INSERT OR UPDATE OR DELETE ON outcomes
    FOR EACH ROW EXECUTE FUNCTION witness('outcome_id');
CREATE TRIGGER witness AFTER INSERT OR UPDATE OR DELETE ON agent_lineage_links
    FOR EACH ROW EXECUTE FUNCTION witness('id')"""


class Witness:
    def __init__(self, rig):
        self._rig, self._held = rig, {}

    @staticmethod
    def install(rig):
        rig.sql(_TRIGGERS)

    def take_checkpoints(self):
        with connect(self._rig.settings) as postgres:
            state = history.state(postgres)
            self._held = {t: store.find(postgres, state, t).checkpoint for t in (*TENANTS, HONEST)}

    def assert_history_agrees(self):
        rig = self._rig
        done = rig.sql("SELECT * FROM witnessed")
        # A second snapshot hides what was done before it, and a move can pass other changes.
        events = (json.loads(record.value())["source"] for record in rig.consume(rig.topic))
        is_whole = len({one["lsn"] for one in events if one["snapshot"] != "false"}) == 1
        moved = {one["key"] for one in done if one["moves"]}
        for tenant, held in self._held.items():
            report = Check(rig.settings, tenant, held, patience=120).verify(limit=10**6)
            own = [one for one in done if one["tenant"] == tenant]
            amended = {one["key"] for one in own if one["amends"] and tenant != HONEST}
            found = [one for one in report.findings if is_whole or one.kind != "gap"]
            assert report.caught_up
            assert [one for one in found if one.key not in amended] == []
            if is_whole:
                assert {one.key for one in found} == amended
                assert [one for one in found if one.bypassed and one.key not in moved] == []
                assert report.notes == []
                assert tenant != HONEST or report.size == len(own)
