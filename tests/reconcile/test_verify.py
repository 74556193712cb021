import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.errors import TryLater
from pipeline.reconcile.verify import verify
from tests.support.load import Load
from tests.support.waiting import until

FOREIGN = """MATCH (n) WHERE n.theirs OPTIONAL MATCH (n)-[r]->(m)
    RETURN labels(n), properties(n), type(r), m.outcome_id ORDER BY n.theirs"""
X = "MATCH (n:Outcome {outcome_id: 'x'}) "
P = "MATCH (n:Outcome {outcome_id: 'p'}) "
EDGE = "MATCH (a {outcome_id: 'x'})-[r]->(b {outcome_id: 'y'}) "
# The damage, and the kind, key and property that verify must name. "L" is the link from x to y.
DAMAGE = {
    "node missing": (X + "DETACH DELETE n", "missing", "x", None),
    "node extra": ("CREATE (:Outcome {outcome_id: 'z', tenant_id: 'a'})", "extra", "z", None),
    "node without key": (X + "REMOVE n.outcome_id", "missing", "x", None),
    "node renamed": (X + "SET n.outcome_id = 'z'", "extra", "z", None),
    "placeholder orphaned": (
        "CREATE (:Outcome {outcome_id: 'z', placeholder: true})",
        "extra",
        "z",
        None,
    ),
    "placeholder with a flow": (P + "SET n.correlation_id = 'f'", "extra", "p", "correlation_id"),
    "property changed": (X + "SET n.status = 'forged'", "different", "x", "status"),
    "property removed": (X + "REMOVE n.status", "different", "x", "status"),
    "property added": (X + "SET n.at = point({x: 1, y: 2})", "different", "x", "at"),
    "time as text": (
        X + "SET n.created_at = toString(n.created_at)",
        "different",
        "x",
        "created_at",
    ),
    "time as number": (
        X + "SET n.created_at = n.created_at.epochMillis * 1000",
        "different",
        "x",
        "created_at",
    ),
    "time by a nanosecond": (
        X + "SET n.created_at = n.created_at + duration({nanoseconds: 1})",
        "different",
        "x",
        "created_at",
    ),
    "label added": (X + "SET n:`Odd One`", "different", "x", "(labels)"),
    "label removed": (X + "REMOVE n:Outcome", "missing", "x", None),
    "node's tenant": (X + "SET n.tenant_id = 'b'", "different", "x", "tenant_id"),
    "edge missing": (EDGE + "DELETE r", "missing", "L", None),
    "edge extra": (
        EDGE + "CREATE (b)-[:invoked {link_id: 'z', tenant_id: 'a'}]->(a)",
        "extra",
        "z",
        None,
    ),
    "edge without key": (EDGE + "REMOVE r.link_id", "missing", "L", None),
    "edge's property": (EDGE + "SET r.context = '{}'", "different", "L", "context"),
    "edge's tenant": (EDGE + "SET r.tenant_id = 'b'", "different", "L", "tenant_id"),
    "edge reversed": (
        EDGE + "CREATE (b)-[s:invoked]->(a) SET s = r {.*} DELETE r",
        "different",
        "L",
        "(source)",
    ),
    "edge retyped": (
        EDGE + "CREATE (a)-[s:`governed-by`]->(b) SET s = r {.*} DELETE r",
        "different",
        "L",
        "(type)",
    ),
    "edge of a fifth type": (
        EDGE + "CREATE (a)-[s:caused]->(b) SET s = r {.*} DELETE r",
        "missing",
        "L",
        None,
    ),
    "edge duplicated": (
        EDGE + "CREATE (a)-[s:invoked]->(b) SET s = r {.*}",
        "duplicate",
        "L",
        None,
    ),
}


def plant(rig):
    rig.outcome("x", status="success", created_at="2026-08-01Z")
    rig.outcome("y")
    rig.outcome("other", "b")
    rig.link("p", "x")
    link = rig.link("x", "y", context={"correlation_id": "f"})
    rig.wait()
    return link


@pytest.fixture
def link(live):
    return plant(live)


class TestPlantedDamage:
    """The rows are streamed once, since each repair leaves the graph sound for the next case."""

    @pytest.fixture(scope="class")
    @staticmethod
    def planted(shared):
        shared.empty()
        return plant(shared), shared.digests()

    @pytest.mark.parametrize("name", DAMAGE)
    def test_it_is_named_and_repaired(self, shared, planted, name):
        (link, sound), (query, kind, key, differing) = planted, DAMAGE[name]
        shared.cypher(query)
        result = shared.cli("verify", "--json")
        assert shared.ok("verify", "--repair", "--json").json["tenants"] == sound
        shared.assert_graph_equals_rows()

        assert result.code == 1
        assert any(tenant["postgres"] != tenant["graph"] for tenant in result.json["tenants"])
        named = {f["key"]: f for f in result.json["findings"]}[link if key == "L" else key]
        assert named["kind"] == kind
        assert differing is None or differing in [d["name"] for d in named["differences"]]


@pytest.mark.extra
def test_a_repair_of_one_key_that_removes_a_duplicate_brings_its_edges_back(live, link):
    live.cypher("DROP CONSTRAINT lineage_Outcome_outcome_id")
    live.cypher(EDGE + "CREATE (c:Outcome)-[s:invoked]->(b) SET c = a {.*}, s = r {.*} DELETE r")
    live.sql("UPDATE outcomes SET tenant_id = 'c' WHERE outcome_id = 'other'")
    live.converges()


@pytest.mark.parametrize("command", ["verify --repair", "rebuild"])
@pytest.mark.extra
def test_a_duplicate_node_is_removed_and_its_constraint_restored(live, link, command):
    live.cypher("DROP CONSTRAINT lineage_Outcome_outcome_id")
    live.cypher(EDGE + "CREATE (c:Outcome)-[s:invoked]->(b) SET c = a {.*}, s = r {.*} DELETE r")
    try:
        assert live.cli("verify", "--json").json["counts"] == {"duplicate": 1, "schema": 1}
    finally:
        live.ok(*command.split())
    live.assert_graph_equals_rows()
    live.ok("verify")


def test_the_text_names_the_property_and_both_values(live, link):
    live.cypher(X + "SET n.status = 'forged\\u001b[2J'")
    assert live.cli("verify").out.splitlines()[:2] == [
        "different node x of a",
        r'    status: "success" in Postgres, "forged\u001b[2J" in the graph',
    ]


@pytest.mark.parametrize("command", ["verify --repair", "rebuild"])
def test_one_tenant_is_compared_and_mended_alone(live, link, command):
    live.cypher("MATCH (n:Outcome) WHERE n.outcome_id IN ['x', 'other', 'p'] SET n.status = 'no'")
    found = live.cli("verify", "--tenant", "a", "--json").json
    assert sorted(finding["key"] for finding in found["findings"]) == ["p", "x"]
    assert [digests["tenant"] for digests in found["tenants"]] == ["a"]
    live.ok(*command.split(), "--tenant", "a")
    assert (live.node("x")["status"], live.node("other")["status"]) == ("success", "no")


def test_many_findings_are_all_counted_and_all_repaired(live):
    live.fill(600)
    live.wait()
    live.cypher("MATCH (n:Outcome) SET n.status = 'forged'")
    found = live.cli("verify", "--limit", "5", "--json").json
    assert (found["counts"], len(found["findings"]), found["truncated"]) == (
        {"different": 600},
        5,
        True,
    )
    live.ok("verify", "--repair")
    live.assert_graph_equals_rows()


@pytest.mark.extra
# The load does not wait, so a busy machine would fall ever further behind the heavy one.
@pytest.mark.parametrize(("rate", "runs"), [(30, 2), pytest.param(300, 4, marks=pytest.mark.long)])
def test_writes_raise_no_false_alarm_and_hide_no_damage(live, rate, runs):
    live.fill(2000)
    live.outcome("untouched")
    with Load(live, seed=2, keys=50, per_second=rate):

        def met_a_write():
            stages = []
            report = verify(live.settings, progress=lambda stage, _: stages.append(stage))
            assert report.ok, report
            assert all(both.postgres == both.graph for both in report.tenants)
            return "checking again" in stages

        for _ in range(runs):  # each has to pass, but only one that met a write counts
            until(met_a_write)
        live.cypher("MATCH (n:Outcome {outcome_id: 'untouched'}) SET n.status = 'forged'")
        assert [f["key"] for f in live.cli("verify", "--json").json["findings"]] == ["untouched"]
        live.ok("rebuild")
    live.converges()


def test_a_wrong_count_is_found_even_if_its_pair_never_rests(live):
    for name in "clerk", "boss":
        live.outcome(name, source_type="agent", source_id=name)
    live.link("clerk", "boss", "escalated-to")
    live.wait()
    live.cypher("MATCH ()-[r:CAN_ESCALATE_TO]->() SET r.observed_count = 1000")
    stop = threading.Event()

    def escalate():
        while not stop.wait(0.01):
            live.link("clerk", "boss", "escalated-to")

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(escalate)
        found = live.cli("verify", "--json")
        stop.set()
    writing.result()
    assert [finding["key"] for finding in found.json["findings"]] == ["a:clerk:boss"]


def test_an_error_in_the_middle_of_a_scan_ends_it(live):
    live.fill(2500)
    live.wait()

    def fail(stage, done):
        raise TryLater("cut")

    before = set(threading.enumerate())
    with pytest.raises(TryLater) as raised:  # whose traceback keeps the scan from being collected
        verify(live.settings, progress=fail)
    assert (str(raised.value), set(threading.enumerate()) - before) == ("cut", set())


def test_long_texts_are_compared_whole(live):
    live.outcome("x", summary="x" * 5000)
    live.link("x", "x", context={"note": "y" * 5000})
    live.wait()
    live.ok("verify")
    live.cypher(
        "MATCH (n:Outcome)-[r]->() SET n.summary = n.summary + '!', r.context = r.context + ' '"
    )
    assert live.cli("verify", "--json").json["counts"] == {"different": 2}


@pytest.mark.parametrize("pattern", ["(n)-[{}]->(:Job)", "(n)<-[{}]-(:Job)"])
def test_a_link_with_one_foreign_end_is_still_ours(live, link, pattern):
    edges = ":invoked {link_id: 'z', tenant_id: 'a'}", ":invoked", ":ABOUT {link_id: 'y'}"
    live.cypher(X + "CREATE " + ", ".join(map(pattern.format, edges)))
    found = live.cli("verify", "--json").json["findings"]
    assert [(finding["kind"], finding["key"]) for finding in found] == [("extra", "z")]
    live.ok("verify", "--repair")
    left = live.cypher("MATCH (:Job)-[r]-() RETURN type(r), r.link_id ORDER BY type(r)")
    assert left == [("ABOUT", "y"), ("invoked", None)]


def test_what_is_not_ours_survives_every_command(live, link):
    live.cypher(
        X
        + """CREATE (:Note {theirs: 1})-[:ABOUT]->(n), (:Agent {theirs: 2, agent_id: 'x'}),
        (:Job {theirs: 3})-[:invoked {link_id: $link, tenant_id: 'a'}]->(:Job {theirs: 4}),
        (:LineageRepair {theirs: 5}), (:LineageDeadLetter {theirs: 6, state: 'open'})""",
        link=link,
    )
    live.cypher("MATCH (n) WHERE n.theirs IS NOT NULL SET n.theirs = true, n.n = n.theirs")
    foreign = live.cypher(FOREIGN)
    assert len(foreign) == 6
    live.sql("TRUNCATE outcomes, agent_lineage_links")
    live.outcome("y")
    for command in (
        "setup",
        "wait",
        "verify --repair",
        "rebuild",
        "replay --from 0s --wipe --yes",
        "wait",
        "dlq retry --all",
        "recover",
        "wait",
        "verify",
    ):
        live.ok(*command.split())
        assert live.cypher(FOREIGN) == foreign, command
    # The row is gone, and only what the foreign edge needs is left of it.
    assert live.node("x") == {"outcome_id": "x", "placeholder": True}
