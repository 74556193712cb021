"""Tables that are not ours, through our connector. Views show the oracle what they mean."""

import tomllib
import uuid

import pytest

THEIRS = """
CREATE SCHEMA "App";
CREATE TYPE "App".kind AS ENUM ('CALLED', 'ESCALATED_TO', 'mystery');
CREATE TABLE "App"."Runs" (
    "Id" uuid, "OrgId" uuid NOT NULL, "AgentId" text, "TraceId" text, status boolean, data jsonb,
    cost numeric(8, 2), "StartedAt" timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY ("Id", "StartedAt")) PARTITION BY RANGE ("StartedAt");
CREATE TABLE "App".old PARTITION OF "App"."Runs" FOR VALUES FROM (MINVALUE) TO ('2020-01-01');
CREATE TABLE "App".new PARTITION OF "App"."Runs" DEFAULT;
CREATE TABLE "App"."Edges" (
    id bigserial PRIMARY KEY, workspace uuid, "From" uuid, "To" uuid, kind "App".kind, meta jsonb)
"""
MAPPING = """
[tables.outcomes]
schema = "App"
table = "Runs"
[tables.outcomes.columns]
outcome_id = "Id"
tenant_id = "OrgId"
correlation_id = "TraceId"
source_type = { value = "agent" }
source_id = "AgentId"
status = { column = "data", path = "result.status", aliases = { "100%" = "success" } }
created_at = "StartedAt"
[tables.outcomes.properties]
cost = { type = "decimal" }

[tables.links]
schema = "App"
table = "Edges"
[tables.links.columns]
tenant_id = "workspace"
source_id = "From"
target_id = "To"
relation = { column = "kind", aliases = { CALLED = "invoked", ESCALATED_TO = "escalated-to" } }
created_at = { column = "meta", path = "at" }
"""
VIEWS = """
CREATE VIEW public.outcomes AS SELECT "Id"::text outcome_id, "OrgId"::text tenant_id,
    "TraceId" correlation_id, 'agent' source_type, "AgentId" source_id, "StartedAt" created_at,
    replace(data -> 'result' ->> 'status', '100%', 'success') status, trim_scale(cost)::text AS cost
FROM "App"."Runs";
CREATE VIEW public.agent_lineage_links AS SELECT id, workspace::text tenant_id,
    "From"::text source_id, "To"::text target_id, (meta ->> 'at')::timestamptz created_at,
    CASE kind WHEN 'CALLED' THEN 'invoked' WHEN 'ESCALATED_TO' THEN 'escalated-to' END relation
FROM "App"."Edges"
"""
ID = [str(uuid.UUID(int=number)) for number in range(20)]


def fill(rig, first, last):
    for n in range(first, last):
        run = {'"Id"': ID[n], '"OrgId"': ID[n % 3], '"AgentId"': f"agent{n % 2}", "cost": n / 4}
        rig.insert('"App"."Runs"', "status", **run, data={"result": {"status": f"{n * 25}%"}})
        edge = {"workspace": ID[n % 3], '"From"': ID[n - 3], '"To"': ID[n]}
        at = {"at": f"2026-08-01T{20 - n:02}:00:00{'-12:00' if n % 2 else 'Z'}"}
        rig.insert(
            '"App"."Edges"', "id", **edge, kind="ESCALATED_TO" if n % 4 else "CALLED", meta=at
        )


def test_other_names_uuid_keys_an_enum_and_a_partitioned_table(bare):
    bare.sql(THEIRS + ";" + VIEWS)
    bare.use(MAPPING)
    fill(bare, 0, 6)
    assert bare.setup("--json").json["tables"] == ["App.Runs", "lineage.agents", "App.Edges"]
    worker = bare.start_worker()
    fill(bare, 6, 16)
    bare.sql("""UPDATE "App"."Runs" SET "StartedAt" = '2019-01-01' WHERE cost < 1""")
    bare.sql('DELETE FROM "App"."Runs" WHERE "Id" = %s', ID[2])
    bare.converges()
    assert (bare.node(ID[4])["status"], bare.node(ID[5])["cost"]) == ("success", "1.25")
    assert "repairing" not in worker.log  # each tenant's rows met in one partition
    live = bare.digests()
    checked = bare.ok("doctor").out
    assert "whose kind is mystery become dead letters" in checked
    assert "App.Runs counts as a failure, and these have no meaning: '0%', " in checked
    assert "(statuses)" not in bare.ok("doctor", LINEAGE_FAILURE_STATUSES="crashed").out
    worker.stop()
    bare.wipe_neo4j()
    assert "or its data was lost" in bare.cli("trace", ID[4], "--tenant", ID[1]).err
    assert "The graph has no checkpoint" in bare.cli("status").out
    assert bare.digests("rebuild") == live

    bare.sql('INSERT INTO "App"."Runs" ("Id", "OrgId") VALUES (%s, %s)', ID[5], ID[2])
    assert "outcome_id is the same in several rows" in bare.cli("verify").out

    bare.use(MAPPING.replace("cost =", 'code = { column = "status", type = "boolean" }\ncost ='))
    unprepared = bare.start_worker()
    assert unprepared.wait(60) == 2
    assert "does not capture App.Runs.status. Run `lineage setup`" in unprepared.log


def test_dead_letters_have_their_names_and_a_new_alias_needs_a_restart(bare):
    bare.sql(THEIRS)
    bare.use(MAPPING)
    bare.setup()
    worker = bare.start_worker()
    edge = {"workspace": ID[0], '"From"': ID[1], '"To"': ID[2]}
    bare.insert('"App"."Edges"', "id", **edge, kind="mystery")
    bare.insert('"App"."Edges"', "id", **edge | {'"From"': None}, kind="CALLED")
    bare.wait()
    for name in "Edges", "App.Edges", "agent_lineage_links":
        places = [letter["mapped_from"] for letter in bare.letters("--table", name)]
        assert sorted(places) == ["App.Edges (From)", "App.Edges (kind)"]
    assert bare.letters("--table", "Runs") == []

    bare.use(MAPPING.replace("{ CALLED", '{ mystery = "invoked", CALLED'))
    retry = "dlq", "retry", "--reason", "unknown-relation"
    for command, code in (retry, 2), (["status"], 1), (["doctor"], 1), (["verify"], 1):
        result = bare.cli(*command)
        assert (result.code, "with another mapping" in result.out + result.err) == (code, True)
    worker.stop()
    bare.start_worker()
    bare.balanced(1)
    bare.ok(*retry)
    bare.wait()
    assert [letter["code"] for letter in bare.letters()] == ["missing-value"]
    bare.ok("status")


def test_composite_keys_and_a_constant_tenant(bare):
    bare.sql(
        """CREATE TABLE steps (run text, step int, agent text, PRIMARY KEY (run, step));
        CREATE TABLE bots (id text PRIMARY KEY, org text);
        CREATE TYPE how AS ENUM ('escalated-to');
        CREATE TABLE hops (run text, a int, b int, relation how,
            PRIMARY KEY (run, a, b, relation))"""
    )
    bare.use(
        """[tables.outcomes]
        table = "steps"
        columns.outcome_id = ["run", "step"]
        columns.tenant_id.value = "acme"
        columns.source_type.value = "agent"
        columns.source_id = "agent"
        [tables.agents]
        table = "bots"
        columns = { agent_id = "id", tenant_id = "org" }
        [tables.links]
        table = "hops"
        columns.id = ["run", "a", "b", "relation"]
        columns.tenant_id.value = "acme"
        columns.source_id = ["run", "a"]
        columns.target_id = ["run", "b"]"""
    )
    assert "has one constant tenant" in bare.cli("setup", "--partitions", 2).err
    assert bare.setup("--json").json["partitions"] == 1
    bare.sql("INSERT INTO steps SELECT 'r:1', n, 'agent' || n FROM generate_series(1, 3) n")
    bare.sql("INSERT INTO hops SELECT 'r:1', n, n + 1, 'escalated-to' FROM generate_series(1, 2) n")
    bare.sql("DELETE FROM hops WHERE a = 2")
    bare.sql("INSERT INTO bots VALUES ('moved', 'old'); UPDATE bots SET org = 'new'")
    bare.catch_up()
    edges = bare.graph()[1]
    assert edges == [
        (
            "r%3A1:1",
            "escalated-to",
            "r%3A1:2",
            {"link_id": "r%3A1:1:2:escalated-to", "tenant_id": "acme"},
        )
    ]
    assert len(bare.registry()[1]) == 1
    assert bare.cypher("MATCH (n:Agent {agent_id: 'moved'}) RETURN n.tenant_id") == [("new",)]
    bare.ok("verify", "--tenant", "acme")
    bare.cypher("MATCH ()-[r:`escalated-to`]->() SET r.link_id = 'r:x:2:none'")
    repaired = bare.ok("verify", "--repair", "--json").json["repaired"]["counts"]
    assert (repaired, bare.graph()[1]) == ({"extra": 1, "missing": 1}, edges)


@pytest.mark.extra
def test_columns_that_are_added_dropped_or_renamed_in_mid_stream(fresh):
    fresh.sql("ALTER TABLE outcomes DROP workflow_id")
    worker = fresh.start_worker()
    fresh.outcome("old", status="ok", summary="kept")
    fresh.wait()
    for number, change in enumerate(("ADD workflow_id text DEFAULT 'w'", "DROP status")):
        fresh.sql(f"ALTER TABLE outcomes {change}")
        fresh.outcome(f"new {number}")
        fresh.converges()  # the old row too, for which Postgres sent no event
    assert "records lost status" in worker.log

    worker.stop()
    fresh.sql("ALTER TABLE outcomes RENAME summary TO note")
    fresh.use('tables.outcomes.columns.summary = "summary"')
    assert "has no column summary" in fresh.cli("verify").err
    fresh.use('tables.outcomes.columns.summary = { column = "note", formerly = "summary" }')
    fresh.setup()
    fresh.outcome("renamed", note="new")
    fresh.ok("replay", "--from", "earliest", "--wipe", "--yes")
    fresh.catch_up()
    assert [fresh.node(key)["summary"] for key in ("old", "renamed")] == ["kept", "new"]
    fresh.ok("verify")


def test_init_writes_a_mapping_that_setup_takes_and_asks_what_it_cannot_guess(bare):
    bare.sql(THEIRS)
    fill(bare, 0, 3)
    bare.use('log_level = "warning"')
    result = bare.cli("init")
    asked = [f"to do: Say which relation '{name}' stands for." for name in ("CALLED", "mystery")]
    assert (result.code, result.err.splitlines()) == (1, asked)
    written = tomllib.loads(bare.toml.read_text())
    assert written["log_level"] == "warning"
    assert written["tables"]["outcomes"]["columns"] == {
        "outcome_id": "Id",
        "tenant_id": "OrgId",
        "correlation_id": "TraceId",
        "source_type": {"value": "agent"},
        "source_id": "AgentId",
        "status": False,
        "created_at": "StartedAt",
    }
    assert written["tables"]["agent_lineage_links"]["columns"] == {
        "id": "id",
        "tenant_id": "workspace",
        "source_id": "From",
        "target_id": "To",
        "relation": {"column": "kind", "aliases": {"ESCALATED_TO": "escalated-to"}},
        "context": "meta",
    }
    assert "has [tables] already" in bare.cli("init").err
    assert "Did you mean 'App.Runs'" in bare.cli("init", "--dry-run", "--outcomes", "app.runs").err
    bare.use(bare.toml.read_text().replace("# cost", "cost"))
    assert "ALTER TABLE" in bare.setup("--dry-run").out


def test_init_points_out_statuses_and_a_tenant_that_it_does_not_find(bare):
    bare.sql("""CREATE TABLE runs (id int PRIMARY KEY, org_slug text, state text, actor_name text);
        INSERT INTO runs VALUES (1, 'a', 'exploded'), (2, 'a', ' OK');
        CREATE TABLE run_edges (id int PRIMARY KEY, shop text, parent int, child int, kind text)""")
    assert bare.ok("init").err.splitlines() == [
        "check: No column of run_edges looks like a tenant, so all its rows get the same.",
        "check: These statuses have no meaning yet: 'exploded'.",
    ]
    written = bare.toml.read_text()
    columns = tomllib.loads(written)["tables"]["outcomes"]["columns"]
    assert (columns["tenant_id"], columns["source_id"]) == ("org_slug", "actor_name")
    bare.use(written.replace("# failure_statuses = [", 'failure_statuses = ["exploded", '))
    assert [bare.settings.results[word] for word in ("exploded", "error")] == ["failure"] * 2

    bare.toml.write_text(written + 'failure_statuses = ["exploded"]')
    refused = bare.cli("audit", "flows", "--tenant", "a")
    assert (refused.code, "Move it above the first heading" in refused.err) == (2, True)

    bare.use("")
    bare.sql("ALTER TABLE runs RENAME org_slug TO tenant_slug; ALTER TABLE runs ADD tenant_id text")
    assert 'tenant_id = "tenant_id"' in bare.ok("init", "--dry-run").out
