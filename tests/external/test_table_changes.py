"""DDL under another team's connector, which we can neither configure nor send marks through."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

from pipeline.changes.envelope import Change
from pipeline.changes.mapping import REFERENCE
from pipeline.worker.misread import Misread
from tests.support.theirs import NO_SCHEMA, drain, start_connector
from tests.support.waiting import until


def test_misread_records_are_passed_over_and_a_rewrite_is_repaired(bare):
    bare.create_loose_tables()
    bare.sql(
        """DROP TABLE outcomes; CREATE TYPE result AS ENUM ('success');
        CREATE TABLE outcomes (outcome_id text PRIMARY KEY, status result, summary text,
            words text GENERATED ALWAYS AS (upper(summary)) STORED,
            tenant_id text, source_id text, correlation_id text)"""
    )
    bare.projected = "outcome_id, tenant_id, status, summary, source_id, correlation_id"
    columns = {"summary": "paid", "source_id": "billing", "correlation_id": "flow-1"}
    bare.outcome("first", "acme", status="success", **columns)
    (topic, *_) = start_connector(bare, NO_SCHEMA)
    bare.setup()
    worker = bare.start_worker()
    bare.sql("ALTER TYPE result ADD VALUE 'denied'")
    bare.wait()
    until(lambda: bare.cypher("MATCH (s:LineageShape) RETURN s"))
    bare.outcome("second", "acme", status="denied", **columns)
    bare.outcome("third", "acme", status="success", **columns)
    drain(bare)
    sent = [record.value() for p in range(3) for record in bare.consume(topic, p)]
    assert any(b'"tenant_id":"billing"' in value for value in sent)  # Debezium still does it
    bare.converges()
    assert "values in the wrong columns" in worker.log

    # Each further record asks for a repair of the table, which must not put that repair off.
    numbers, done = itertools.count(), threading.Event()

    def write():
        while not done.wait(0.02):
            bare.outcome(f"busy{next(numbers)}", "acme", status="success", **columns)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            until(lambda: next(numbers) > 50 and bare.cypher("MATCH (r:LineageRepair) RETURN r"))
            bare.wait(60)
        finally:
            done.set()
        writing.result()
    drain(bare)

    bare.sql("ALTER TABLE outcomes DROP words")
    shifted = next(json.loads(value) for value in sent if b'"tenant_id":"billing"' in value)
    change = Change("outcomes", "insert", None, shifted["after"], None, None)
    assert Misread(bare.settings, REFERENCE)(change)
    del change.after["words"]
    assert not Misread(bare.settings, REFERENCE)(change)

    bare.sql("ALTER TABLE outcomes ALTER status TYPE result USING 'denied'")
    until(lambda: bare.node("first")["status"] == "denied", timeout=60)
    bare.converges()
