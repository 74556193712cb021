"""DDL under another team's connector, which we can neither configure nor send marks through."""

from tests.support.rig import until
from tests.support.theirs import NO_SCHEMA, drain, start_connector


def test_misread_records_are_passed_over_and_a_rewrite_is_repaired(bare):
    bare.create_loose_tables()
    bare.sql(
        """DROP TABLE outcomes; CREATE TYPE result AS ENUM ('success');
        CREATE TABLE outcomes (outcome_id text PRIMARY KEY, status result, summary text,
            words text GENERATED ALWAYS AS (upper(summary)) STORED,
            tenant_id text, source_id text, correlation_id text)"""
    )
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

    bare.sql("ALTER TABLE outcomes ALTER status TYPE result USING 'denied'")
    until(lambda: bare.node("first")["status"] == "denied", timeout=60)
    bare.converges()
