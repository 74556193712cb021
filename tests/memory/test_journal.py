"""The journal's invariants, searches and analytics, through its Python calls."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import psycopg
import pytest
from pydantic import TypeAdapter
from sknetwork.data import karate_club

from pipeline.admin.compliance import check
from pipeline.errors import BadInput, NotFound
from pipeline.memory.arguments import Moment
from pipeline.memory.journal import analytics
from tests.support.memory import new_tenant

DAY = "Genesis_2026-03-01"


@pytest.fixture
def journal(memory, tenant):
    return memory.journal(tenant)


def entity(name, type_="Insight", description=""):
    return {"name": name, "type": type_, "description": description}


def relation(source, target, type_="INFORMING", **more):
    return {"source": source, "target": target, "relationType": type_, **more}


def begin(journal):
    journal.navigate_genesis(date="2026-03-01")
    journal.open_envisioning(genesis_name=DAY, name="Ship", description="Ship it")
    journal.create_entities(entities=[entity("Cache"), entity("Twin"), entity("Twin", "lesson")])
    return journal.advance_frame(genesis_name=DAY, description="First go").result["name"]


def draw(rig, journal, edges, undirected, alone=()):
    names = sorted({str(end) for edge in edges for end in edge} | set(alone))
    journal.create_entities(entities=[entity(name) for name in names])
    journal.create_relations(relations=[relation(str(a), str(b)) for a, b in edges])
    rig.wait()
    return journal.gds_create_projection(name="g", undirected=undirected).result[0]


def test_concurrent_callers_make_one_day_one_chain_and_one_measurement(rig, journal, tenant):
    frame = begin(journal)

    def measure(_):
        try:
            return journal.measure(
                source=frame, target_envisioning="Ship", measurement_type="released"
            )
        except BadInput:
            return None

    with ThreadPoolExecutor(20) as pool:
        days = list(pool.map(lambda _: journal.navigate_genesis(date="2026-03-02"), range(20)))
        list(pool.map(lambda n: journal.navigate_genesis(date=f"2026-04-{n:02}"), range(1, 9)))
        list(pool.map(lambda _: journal.advance_frame(genesis_name=DAY, description="x"), range(8)))
        assert len(list(filter(None, pool.map(measure, range(8))))) == 1
    assert {day.result["genesis"] for day in days} == {"Genesis_2026-03-02"}
    rig.wait()
    chain = "MATCH p = ({tenant_id: $t, name: $day})-[:%s*]->() RETURN count(p), max(length(p))"
    assert rig.cypher(chain % "NEXT_DAY", t=tenant, day=DAY) == [(9, 9)]
    assert rig.cypher(chain % "SEQUENCE", t=tenant, day=DAY) == [(9, 9)]
    assert rig.cypher("MATCH (n:Genesis {tenant_id: $t}) RETURN count(n)", t=tenant) == [(10,)]


def test_each_broken_invariant_says_what_to_do_and_stores_nothing(journal, rows):
    frame = begin(journal)
    journal.open_envisioning(genesis_name=DAY, name="Done", description="Was done")
    journal.measure(source=frame, target_envisioning="Done", measurement_type="Actualized")
    stored, ship = rows(), {"target_envisioning": "Ship"}
    evolved = ship | {"measurement_type": "evolved", "new_description": "d"}
    released = {"measurement_type": "released", "source": frame}
    fine = relation("Cache", "Ship")
    for call, arguments, advice in [
        ("open_envisioning", {"genesis_name": "x", "name": "A", "description": "d"}, "navigate_"),
        ("open_envisioning", {"genesis_name": DAY, "name": "Ship", "description": "d"}, "another"),
        ("advance_frame", {"description": "d"}, "exactly one"),
        ("advance_frame", {"description": "d", "source": frame, "genesis_name": DAY}, "exactly"),
        ("advance_frame", {"description": "d", "source": "Cache"}, "advance_frame makes"),
        ("advance_frame", {"description": "d", "envisioning_name": "x"}, "time_travel"),
        ("measure", released | {"target_envisioning": "Done"}, "call open_envisioning"),
        ("measure", released | ship | {"source": DAY}, "advance_frame"),
        ("measure", released | ship | {"source": ""}, "advance_frame"),
        ("measure", released | ship | {"new_name": "B"}, "Leave them out"),
        ("measure", ship | {"measurement_type": "done"}, "actualized"),
        ("measure", evolved, "needs both"),
        ("measure", evolved | {"new_name": "Done"}, "another name"),
        (
            "create_entities",
            {"entities": [entity("A"), entity("B", "genesis")]},
            "navigate_genesis",
        ),
        ("create_entities", {"entities": [entity("A", "Outcome")]}, "must be one of Reflection"),
        ("create_entities", {"entities": [entity("A") | {"observations": []}]}, "observations"),
        ("create_entities", {"entities": [entity("a\0")]}, "NUL"),
        ("create_relations", {"relations": [fine, relation("Cache", "x")]}, "create_entities"),
        ("create_relations", {"relations": [fine, relation(frame, "Ship")]}, "entity between"),
        ("create_relations", {"relations": [relation("Cache", "Ship", "OPENING")]}, "process"),
        ("create_relations", {"relations": [relation("Twin", "Ship")]}, "sourceType: Insight or"),
        ("delete_entities", {"entityNames": ["Cache", "Ship"]}, "call measure"),
        ("delete_relations", {"relations": [relation(DAY, "Ship", "OPENING")]}, "process"),
        ("delete_relations", {"relations": [relation("Twin", "Ship")]}, "sourceType"),
        ("time_travel", {"t": "2025"}, "ISO time"),
        ("navigate_genesis", {"date": "soon"}, "date"),
        ("search_memories", {"query": "a", "limit": 51}, "limit"),
    ]:
        with pytest.raises((BadInput, NotFound), match=advice):
            getattr(journal, call)(**arguments)
    assert rows() == stored


def test_postgres_itself_refuses_an_edge_that_breaks_the_process(rig, journal, tenant):
    frame = begin(journal)
    insert = """INSERT INTO lineage.memory_journal_edges
        VALUES (%s, gen_random_uuid(), %s, %s, %s, %s, %s)"""
    for edge in [
        ("OPENING", "Genesis", DAY, "Envisioning", "Ship"),
        ("SEQUENCE", "Insight", "Cache", "TemporalFrame", frame),
        ("CAUSING", "Genesis", DAY, "Envisioning", "Ship"),
    ]:
        with pytest.raises(psycopg.IntegrityError):
            rig.sql(insert, tenant, *edge)


def test_search_takes_operators_as_text_and_no_other_tenant_changes_it(rig, memory, journal):
    texts = {"C++ (fast)": "a AND b", "Parser": "parsing of c++ sources", "Other": "nothing"}
    journal.create_entities(entities=[entity(name, description=d) for name, d in texts.items()])
    journal.create_relations(relations=[relation("Parser", "C++ (fast)", "requiring")])
    rig.wait()

    def names(query):
        return [one["name"] for one in journal.search_memories(query=query).result["entities"]]

    found = journal.search_memories(query="C++ (fast)").result
    assert [one["name"] for one in found["entities"]] == ["C++ (fast)", "Parser"]
    assert [one["relationType"] for one in found["relations"]] == ["REQUIRING"]
    for query in "*:*", "_scope:*", '"', "\\", "[z TO y]", "NOT", "~^/?":
        assert names(query) == [], query
    assert names("-parsed^2 OR (") == ["Parser"]
    assert journal.search_memories(query="c", limit=1).truncated

    theirs = memory.journal(new_tenant(), wait=60)
    theirs.create_entities(entities=[entity(f"fast {n}", description="c++") for n in range(30)])
    assert journal.search_memories(query="C++ (fast)").result == found


def test_nothing_shows_or_changes_what_is_not_the_tenants(rig, memory, journal, tenant):
    theirs = memory.journal(f"{tenant}:Insight")  # whose keys would begin like ours, unescaped
    begin(theirs)
    theirs.create_relations(relations=[relation("Cache", "Ship")])
    journal.create_entities(entities=[entity("Cache", "Project")])
    rig.wait()
    foreign = {"t": tenant, "name": "Cache"}
    rig.cypher(
        """MATCH (ours:Project {tenant_id: $t})
        CREATE (:Entity:Insight {name: $name, tenant_id: $t, t_created: datetime()})-[:CAUSING]->
            (:Outcome2:Envisioning {name: $name, tenant_id: $t, t_created: datetime()}),
            (ours)-[:CAUSING {tenant_id: $t}]->(ours)""",
        **foreign,
    )
    theirs.gds_create_projection(name="g")
    with pytest.raises(NotFound):
        journal.gds_wcc(projection="g")
    assert journal.time_travel().result == []
    for found in (
        journal.find_memories_by_name(names=["Cache", "Ship"]),
        journal.search_memories(query="cache"),
    ):
        assert ([e["type"] for e in found.result["entities"]], found.result["relations"]) == (
            ["Project"],
            [],
        )
    schema = journal.get_neo4j_schema().result
    assert (schema["node_counts"], schema["relationship_types"]) == ({"Project": 1}, [])
    assert journal.gds_create_projection(name="g").result[0]["nodeCount"] == 1
    assert journal.gds_pagerank(projection="g").result == [
        {"node": "Cache", "type": "Project", "score": 1}
    ]

    journal.delete_relations(relations=[relation("Cache", "Ship")])
    journal.delete_entities(entityNames=["Cache"])
    rig.wait()  # the foreign edge keeps a placeholder
    assert journal.get_neo4j_schema().result["node_labels"] == []
    assert journal.find_memories_by_name(names=["Cache"]).result["entities"] == []
    rig.cypher("MATCH (n:Project {tenant_id: $t}) DETACH DELETE n", t=tenant)
    rig.ok("rebuild", "--tenant", tenant)
    assert len(theirs.find_memories_by_name(names=["Cache", "Ship"]).result["relations"]) == 1
    left = "MATCH (n {tenant_id: $t, name: $name})-[r]-() RETURN count(n)"
    assert rig.cypher(left, **foreign) == [(2,)]


def test_a_node_has_one_label_and_damage_is_found_and_repaired(rig, journal, tenant):
    begin(journal)
    journal.create_relations(relations=[relation("Cache", "Twin", targetType="Lesson")])
    rig.wait()
    shapes = "MATCH (n {tenant_id: $t}) RETURN DISTINCT size(labels(n)), n.type"
    assert rig.cypher(shapes, t=tenant) == [(1, None)]
    clean = rig.ok("verify", "--json", "--tenant", tenant).json["tenants"]
    for damage in (
        "MATCH (n:Lesson {tenant_id: $t}) REMOVE n:Lesson SET n:Pattern",
        "MATCH (n:Genesis {tenant_id: $t}) SET n:Insight",
        "MATCH (n:Envisioning {tenant_id: $t}) SET n.t_created = datetime()",
        "MATCH (n:TemporalFrame {tenant_id: $t}) DETACH DELETE n",
    ):
        rig.cypher(damage, t=tenant)
    counts = rig.cli("verify", "--json", "--tenant", tenant).json["counts"]
    assert counts == {"different": 3, "missing": 3, "extra": 1}
    assert rig.ok("verify", "--repair", "--json", "--tenant", tenant).json["tenants"] == clean
    assert rig.cypher(shapes, t=tenant) == [(1, None)]


def test_analytics_match_what_is_known_of_zacharys_karate_club(rig, journal):
    ties = [(a + 1, b + 1) for a, b in zip(*karate_club().nonzero(), strict=True) if a < b]
    described = draw(rig, journal, ties, undirected=True)
    assert described == {"graphName": "g", "nodeCount": 34, "relationshipCount": 2 * 78}
    top = journal.gds_pagerank(projection="g", result_limit=3)
    assert [(one["node"], round(one["score"], 4)) for one in top.result] == [
        ("34", 0.1009),
        ("1", 0.0970),
        ("33", 0.0717),
    ]
    assert top.truncated

    found = journal.gds_louvain(projection="g", result_limit=34).result
    group = {int(one["node"]): one["communityId"] for one in found}
    inside = sum(group[a] == group[b] for a, b in ties) / 78
    degrees = Counter(group[end] for tie in ties for end in tie)
    modularity = inside - sum((degree / 156) ** 2 for degree in degrees.values())
    assert (len(degrees), group[1] != group[34]) == (4, True)
    assert 0.415 < modularity < 0.42  # the best possible is 0.4198
    assert {one["componentId"] for one in journal.gds_wcc(projection="g").result} == {0}


def test_directed_pagerank_with_a_dead_end_components_and_limits(rig, journal, monkeypatch):
    """The eleven pages of the picture in Wikipedia's article on PageRank."""
    links = "BC CB DA DB EB ED EF FB FE GB GE HB HE IB IE JE KE"
    draw(rig, journal, links.split(), undirected=False)
    scores = {
        x["node"]: round(100 * x["score"], 1) for x in journal.gds_pagerank(projection="g").result
    }
    assert [scores[page] for page in "ABCDEFG"] == [3.3, 38.4, 34.3, 3.9, 8.1, 3.9, 1.6]

    journal.gds_drop_projection(name="g")
    draw(rig, journal, ["XY"], undirected=False, alone="Z")
    parts = {one["node"]: one["componentId"] for one in journal.gds_wcc(projection="g").result}
    assert parts == dict.fromkeys("ABCDEFGHIJK", 0) | {"X": 1, "Y": 1, "Z": 2}
    for name in "hijk":
        made = journal.gds_create_projection(name=name, rel_types=["CAUSING"])
    assert made.result[0]["relationshipCount"] == 0
    assert len({one["communityId"] for one in journal.gds_louvain(projection="k").result}) == 14
    with pytest.raises(BadInput, match="limit is 5"):
        journal.gds_create_projection(name="l")
    journal.gds_drop_projection(name="k")
    monkeypatch.setattr(analytics, "MOST_NODES", 13)
    with pytest.raises(BadInput, match="13 nodes"):
        journal.gds_create_projection(name="l")


def test_a_full_server_takes_room_from_the_tenant_that_holds_most():
    held = analytics.Projections()
    for tenant, count in {"a": 4, "b": 5, "c": 5, "d": 5, "e": 1, "f": 1}.items():
        for name in range(count):
            held.add(tenant, str(name), analytics.Projection([], None, 0, None))
    assert all(held.get(tenant, "0") for tenant in "acdef")
    with pytest.raises(NotFound):
        held.get("b", "0")


@pytest.mark.parametrize(
    "given", ["20260301", " 2026-03-01t01:00:00+01 ", "1772323200", "2026-03-01"]
)
def test_usual_spellings_of_a_time_are_one_moment(given):
    assert TypeAdapter(Moment).validate_python(given) == datetime(2026, 3, 1, tzinfo=UTC)


def test_check_shows_a_tenant_its_own_journal_without_a_tenant_id(rig, memory, journal, tenant):
    other = new_tenant()
    for one in journal, memory.journal(other):
        one.create_entities(entities=[entity("Cache"), entity("Twin")])
        one.create_relations(relations=[relation("Cache", "Twin")])
    rig.wait()

    def evidence(of):
        points = check(rig.settings, tenant=of, compare=False).points
        return " ".join(next(point for point in points if point.number == 9).evidence)

    assert evidence(tenant) == ""
    rig.cypher(
        "MATCH ({tenant_id: $tenant})-[r:INFORMING]->(n) REMOVE r.tenant_id, n.tenant_id",
        tenant=tenant,
    )
    try:
        assert [name in evidence(tenant) for name in ("Cache", "Twin")] == [True, True]
        assert evidence(other) == ""
    finally:
        rig.cypher(
            "MATCH ({tenant_id: $t})-[r:INFORMING]->(n) SET r.tenant_id = $t, n.tenant_id = $t",
            t=tenant,
        )
