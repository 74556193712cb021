"""Someone else's connector: a topic per table, partitioned by key, default replica identity."""

import json
import secrets

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions
from psycopg.conninfo import make_conninfo

from pipeline.changes.values import UNAVAILABLE
from tests.support.events import event
from tests.support.load import Load
from tests.support.served import Served
from tests.support.theirs import drain, start_connector
from tests.support.waiting import until

NO_POSTGRES = {"LINEAGE_POSTGRES_URL": "", "LINEAGE_CONNECT_URL": ""}
LARGE = secrets.token_hex(10_000)


@pytest.mark.extra
def test_three_workers_converge_and_postgres_is_left_as_it_was(bare):
    bare.create_loose_tables()
    bare.fill(60)
    bare.sql("UPDATE outcomes SET summary = %s WHERE outcome_id LIKE '%%1'", LARGE)
    bare.sql(
        "UPDATE agent_lineage_links SET context = %s WHERE target_id LIKE '%%2'",
        json.dumps({"correlation_id": "kept", "note": LARGE}),
    )
    start_connector(bare)
    bare.setup()
    for _ in range(3):
        bare.start_worker()
    until(lambda: len(held := bare.members()) == 3 and all(held.values()))
    with Load(bare, seed=1, keys=60, per_second=400) as load:
        until(lambda: load.commits > 1000)
    drain(bare)
    bare.converges()
    live = bare.digests()
    assert bare.letters() == []
    assert bare.sql("SELECT to_regnamespace('lineage') AS ours") == [{"ours": None}]
    assert bare.sql("SELECT relreplident FROM pg_class WHERE relname = 'outcomes'") == [
        {"relreplident": "d"}
    ]

    bare.cypher("MATCH (n:Outcome) SET n.status = 'forged'")
    assert bare.digests("rebuild") == live
    bare.sql("TRUNCATE agent_lineage_links")
    bare.link("o1", "o5")
    drain(bare)
    bare.converges()
    bare.ok("verify")


@pytest.fixture
def blind(bare):
    """One topic of outcomes, and no access to Postgres or Connect."""
    bare.topic = f"{bare.name}.public.outcomes"
    bare.create_topics(bare.topic, partitions=2)
    bare.use(LINEAGE_TOPICS=bare.topic, **NO_POSTGRES)
    bare.setup()
    return bare


def outcome(op, key, **columns):
    return event(
        "outcomes", op, after={"outcome_id": key, "tenant_id": "a", "summary": None} | columns
    )


def test_without_postgres_answers_say_what_is_known_and_commands_say_what_they_lack(blind):
    producer = Producer(blind.kafka | {"transactional.id": blind.name})
    producer.init_transactions(60)
    producer.begin_transaction()  # its commit marker takes the partition's last offset
    producer.produce(blind.topic, outcome("c", "x"), partition=0)
    producer.commit_transaction(60)
    blind.produce(outcome("u", "lost", summary=UNAVAILABLE), partition=1)
    blind.produce(b'{"ts_ms": 1}', event("invoices", "c", after={}), partition=1)
    worker = blind.start_worker()

    answer = blind.ok("trace", "x", "--tenant", "a", "--wait", 90, "--json").json
    assert (answer["complete_through"], answer["caught_up"]) == (None, True)
    assert answer["read_through"]
    assert "All that Kafka held at" in blind.ok("trace", "x", "--tenant", "a").out
    status = blind.ok("status", "--json").json
    assert [p["place"] for p in status["partitions"]] == [f"{blind.topic}/{p}" for p in (0, 1)]
    assert '"table": "invoices"' in worker.log
    (letter,) = blind.letters()
    assert (letter["code"], letter["key"], blind.node("lost")) == ("incomplete", "lost", None)
    for command in "verify", "rebuild", "dlq retry --all":
        result = blind.cli(*command.split())
        assert (result.code, "LINEAGE_POSTGRES_URL is not set" in result.err) == (2, True), result
    assert "only a replay from earliest" in blind.cli("replay", "--from", 1, "--wipe", "--yes").err

    blind.produce(event("outcomes", "t"))
    assert worker.wait(60) == 2
    assert "was truncated" in worker.log
    assert blind.node("x")


@pytest.mark.extra
def test_topics_that_change_stop_the_worker_until_recover(blind):
    blind.produce(outcome("c", "x"))
    worker = blind.start_worker()
    blind.wait()
    blind.admin.create_partitions([NewPartitions(blind.topic, 3)])[blind.topic].result()
    assert worker.wait(60) == 2
    assert "Run `lineage recover`" in worker.log
    blind.produce(outcome("c", "y"), partition=2)
    blind.ok("recover")
    blind.catch_up()
    assert blind.node("y")
    assert "may be wrong or incomplete" in blind.cli("status").out
    misspelt = blind.cli("setup", LINEAGE_TOPICS=blind.topic[:-1])
    assert f"Did you mean '{blind.topic}'" in misspelt.err


def test_setup_refuses_records_that_it_would_have_to_guess_at(blind):
    link = {"id": "1", "tenant_id": "a", "source_id": "x", "target_id": "y", "relation": "invoked"}
    blind.produce(event("agent_lineage_links", "u", after=link | {"context": UNAVAILABLE}))
    blind.setup()
    blind.produce(outcome("c", "x"), outcome("c", "y", created_at=1785585600000))
    assert "created_at is a number that came without a unit" in blind.cli("setup").err
    blind.use('tables.outcomes.columns.created_at.sent_as = "milliseconds"')
    blind.setup()
    blind.catch_up()
    assert blind.node("y")["created_at"].iso_format().startswith("2026-08-01T12:00:00")


def test_with_postgres_a_wrong_unit_and_a_table_without_a_topic_are_found(blind):
    blind.create_loose_tables()
    blind.outcome("x", created_at="2026-08-01 12:00Z")
    blind.link("x", "x")
    blind.produce(outcome("c", "x", created_at=1785585600000))
    unit = 'tables.outcomes.columns.created_at.sent_as = "%sseconds"\n'
    blind.use(unit % "micro", LINEAGE_POSTGRES_URL=blind.url)
    assert "Check its sent_as" in blind.cli("setup").err
    assert "Check its sent_as" in blind.cli("doctor").out
    blind.use(unit % "milli")
    blind.setup()
    assert "is that of agent_lineage_links" in blind.cli("doctor").out
    assert blind.cli("verify", "--json").json["counts"] == {"missing": 2}
    blind.use(unit % "milli" + 'tables.links.schema = "public"')
    assert "is that of agent_lineage_links" in blind.cli("setup").err


def test_tokens_and_the_api_work_once_the_printed_sql_is_applied(blind):
    blind.create_loose_tables()
    blind.outcome("x", correlation_id="f")
    blind.produce(outcome("c", "x", correlation_id="f"))
    blind.use(LINEAGE_POSTGRES_URL=blind.url)
    for command in "token create --tenant a", "token list", "dlq dismiss --all", "serve --port 0":
        assert "`lineage setup --dry-run` prints" in blind.cli(*command.split()).err, command
    blind.sql(blind.ok("setup", "--dry-run").out)
    assert blind.ok("setup", "--dry-run", "--json").json["sql"] == []

    blind.start_worker()
    served = Served(blind)
    with served.client(served.token()) as client:
        flows = client.get("/v1/flows", params={"wait": 30}).json()
    assert [flow["correlation_id"] for flow in flows["flows"]] == ["f"]

    (token,) = blind.ok("token", "list", "--json").json["tokens"]
    blind.ok("token", "revoke", token["id"], LINEAGE_TOPICS="")


def test_a_dry_run_needs_no_right_to_our_schema(blind):
    blind.create_loose_tables()
    everything = blind.ok("setup", "--dry-run").out
    blind.sql(everything)
    blind.sql(f"CREATE ROLE {blind.name} LOGIN PASSWORD 'p'")
    blind.sql(f"GRANT SELECT ON outcomes, agent_lineage_links TO {blind.name}")
    blind.create_topics(links := f"{blind.name}.public.agent_lineage_links", partitions=1)
    blind.use(
        'tables.outcomes.schema = "public"\ntables.links.schema = "public"',
        LINEAGE_TOPICS=f"{blind.topic},{links}",
        LINEAGE_POSTGRES_URL=make_conninfo(blind.url, user=blind.name, password="p"),
    )
    assert blind.ok("setup", "--dry-run").out == everything
