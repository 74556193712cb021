"""What is erased leaves every place that we keep it in, and never shows again."""

import uuid
from datetime import UTC, datetime, timedelta

import pytest
from psycopg.conninfo import make_conninfo
from pydantic import SecretStr

from pipeline.errors import TryLater
from pipeline.stream.cluster import Cluster
from tests.support.erasure import in_graph, in_topic, places, replay_slowly, starts
from tests.support.memory import JUNE, MARCH, tell
from tests.support.rig import Rig, free_port
from tests.support.stores import LOOSE_TABLES
from tests.support.waiting import until

pytestmark = pytest.mark.extra

PARTITIONED = """
DROP TABLE outcomes;
CREATE TABLE outcomes (
    outcome_id text PRIMARY KEY, tenant_id text, correlation_id text, status text, summary text,
    created_at timestamptz) PARTITION BY RANGE (outcome_id);
CREATE TABLE others PARTITION OF outcomes DEFAULT
"""


@pytest.fixture(scope="module")
def rig(stack):
    with Rig(stack) as rig:
        rig.sql(f"{LOOSE_TABLES}; {PARTITIONED}")
        rig.setup("--memory")
        yield rig


@pytest.fixture(autouse=True)
def worker(rig):
    running = [process for process in rig.processes if process.poll() is None]
    process = running[0] if running else rig.start_worker()
    rig.wait()
    until(rig.members)
    return process


@pytest.fixture
def marker():
    return f"marker{uuid.uuid4().hex[:8]}"


def secret_flow(rig, tenant, marker, **columns):
    """With the marker in ids, the flow's name, a text, a dead letter and its dismissal."""
    for name in "12":
        rig.outcome(marker + name, tenant, correlation_id=marker, summary=marker, **columns)
    rig.link(f"{marker}1", f"{marker}2", tenant=tenant, context={"note": marker})
    bad = rig.link(f"{marker}1", f"{marker}2", marker, tenant)
    rig.link(f"{marker}1", f"{marker}2", "depends-on", tenant)
    rig.wait()
    (letter,) = [one["id"] for one in rig.letters() if one["key"] == bad]
    rig.ok("dlq", "dismiss", letter, "--note", marker)


def theirs(rig):
    return rig.cli("verify", "--json").json["tenants"], sorted(one["id"] for one in rig.letters())


def test_a_flow_is_cut_out_of_only_its_partition_and_others_keep_what_they_have(
    rig, marker, worker
):
    rig.fill(8, prefix="before")  # a and e share partition 1
    rig.outcome("neighbour", "e")
    rig.link("neighbour", "neighbour", "their-own", "e")
    secret_flow(rig, "a", marker)
    before = starts(rig)
    assert {"graph", rig.topic, rig.letter_topic, "lineage.dismissals"} < places(rig, marker)

    flags = "forget", "--tenant", "a", "--flow", marker
    asked = rig.cli(*flags, stdin="n\n").err.splitlines()
    assert any("cut" in line and rig.topic in line and "[y/N]" in line for line in asked)
    rig.ok(*flags, "--yes")
    assert places(rig, marker) == set()
    assert [p for p, start in starts(rig).items() if start != before[p]] == [1]

    (letter,) = rig.letters("--tenant", "e")
    assert "their-own" in rig.ok("dlq", "show", letter["id"], "--json").json["record"]["text"]
    assert rig.cli("dlq", "retry", letter["id"], "--json").json["dead_letters"][0]["key"]
    cut = starts(rig)
    rig.ok(*flags, "--yes")
    assert starts(rig) == cut

    rig.outcome(f"{marker}1", "a", summary="anew")
    rig.wait()
    live = theirs(rig)
    worker.stop()
    assert Cluster(rig.settings).reset_offsets(dict.fromkeys(cut, 0))
    rig.wipe_neo4j()
    rig.start_worker()
    rig.wait()
    assert theirs(rig) == live
    assert [node["summary"] for node in in_graph(rig, marker)] == ["anew"]


def test_a_tenant_goes_from_marks_and_from_partitions_that_its_rows_were_in_before(rig, marker):
    rig.outcome("moves", "b", summary=marker)
    rig.outcome("had-none", None, summary=marker)
    rig.sql("UPDATE outcomes SET tenant_id = %s WHERE summary = %s", marker, marker)
    secret_flow(rig, marker, marker)
    rig.sql("INSERT INTO lineage.memory_bridges VALUES (gen_random_uuid(), %s, 'x')", marker)
    rig.ok("token", "create", "--tenant", marker)
    rig.cli("rebuild", "--tenant", marker)  # its mark names the tenant in every partition
    assert len(in_topic(rig, rig.topic, marker)) == 4

    rig.ok("forget", "--tenant", marker, "--yes")
    assert places(rig, marker) == places(rig, "had-none") == set()


@pytest.mark.parametrize("whole", [True, False])
def test_rows_of_a_dropped_partition_go_too(rig, tenant, marker, whole):
    rig.sql(
        f"CREATE TABLE {marker} PARTITION OF outcomes FOR VALUES FROM ('{marker}') TO ('{marker}9')"
        f"; ALTER TABLE {marker} REPLICA IDENTITY FULL"
    )
    rig.outcome(f"{tenant}-other", tenant, correlation_id="other")
    secret_flow(rig, tenant, marker)
    rig.sql(f"DROP TABLE {marker}")
    done = rig.ok("forget", "--tenant", tenant, *["--flow", marker] * (not whole), "--yes")
    assert "gone from the graph" in done.out
    assert places(rig, marker) == set()
    assert (rig.node(f"{tenant}-other") is None) == whole


def test_a_user_goes_and_another_stays(rig, curator, tenant, marker):
    tell(curator, marker)
    curator.add_fact(subject="s", predicate="p", object="kept", user_identifier=f"{tenant}:noor")
    rig.outcome(f"{tenant}-stays", tenant)
    flags = "forget", "--tenant", tenant, "--user"
    assert "--flow" in rig.cli(*flags, "mira", "--flow", "f", "--yes").err
    shown = rig.ok(*flags, "mira", "--dry-run", "--json").json["rows"]
    assert (shown["lineage.memory_messages"], shown["lineage.memory_facts"]) == (3, 1)

    assert rig.ok(*flags, f"{tenant}:mira", "--yes", "--json").json["rows"] == shown
    assert places(rig, marker) == places(rig, "mira") == set()
    facts = rig.cypher("MATCH (f:Fact {tenant_id: $t}) RETURN f.object", t=tenant)
    assert (facts, bool(rig.node(f"{tenant}-stays"))) == ([("kept",)], True)


def test_an_agent_cuts_nothing_yet_no_replay_shows_it_and_an_operator_can_finish(
    rig, curator, tenant, marker, worker
):
    user = f"{tenant}:{marker}"
    curator.add_fact(subject="s", predicate="p", object=marker, user_identifier=user)
    rig.wait()
    rig.cypher(
        """CREATE (:LineageDeadLetter {_lineage: true, format: 1, id: 'x', code: 'refused',
        reason: 'r', failed_at: 1, state: 'resolved', tenant: $tenant, table: 'memory_users',
        key: $key, row: 'memory_users/' + $key})""",
        tenant=tenant,
        key=f"user:{user}",
    )
    before = starts(rig)
    forgotten = curator.forget_subject(user_identifier=user)
    rig.wait()
    assert (places(rig, marker), starts(rig)) == ({rig.topic}, before)
    worker.stop()
    assert replay_slowly(rig, marker) == []
    assert "Kafka" in forgotten.remains
    assert timedelta(days=29) < forgotten.remains_until - datetime.now(UTC) < timedelta(days=38)

    rig.start_worker()
    rig.wait()
    rig.ok("forget", "--tenant", tenant, "--user", marker, "--yes")
    assert places(rig, marker) == set()


def test_an_age_cuts_nothing_and_a_replay_shows_only_what_was_recorded_anew(
    rig, tenant, marker, worker
):
    secret = f"{marker}-secret"
    rig.outcome("again", tenant, summary=secret, created_at=MARCH)
    rig.outcome(f"{secret}-moved", "c", created_at=MARCH)
    rig.sql("UPDATE outcomes SET tenant_id = %s WHERE outcome_id = %s", tenant, f"{secret}-moved")
    bad = rig.link("again", "again", secret, tenant)
    secret_flow(rig, tenant, secret, created_at=MARCH)
    before = starts(rig)
    flags = "forget", "--tenant", tenant, "--before", "2026-04-01", "--yes"
    done = rig.ok(*flags)
    assert f"Copies in the topic {rig.topic} expire by" in done.out
    assert (places(rig, secret), starts(rig)) == ({rig.topic, rig.letter_topic}, before)

    rig.outcome("again", tenant, summary="anew", created_at=JUNE)
    rig.link("again", "again", "bad-anew", tenant, id=bad, created_at=JUNE)
    rig.ok(*flags)  # so that the new rows are older than an erasure too
    worker.stop()
    copies = in_topic(rig, rig.letter_topic, secret)
    assert replay_slowly(rig, secret) == []
    assert in_topic(rig, rig.letter_topic, secret) == copies

    away = SecretStr(make_conninfo(rig.url, port=free_port()))
    with pytest.raises(TryLater, match="erased"):
        replay_slowly(rig, secret, rig.settings.model_copy(update={"postgres_url": away}))
    assert in_graph(rig, secret) == []

    rig.wipe_neo4j()
    rig.start_worker()
    rig.wait()
    assert (rig.node("again")["summary"], in_graph(rig, secret)) == ("anew", [])
    (letter,) = rig.letters("--state", "all", "--tenant", tenant)
    assert "bad-anew" in rig.ok("dlq", "show", letter["id"], "--json").json["record"]["text"]
