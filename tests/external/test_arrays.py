"""Debezium garbles an array of several dimensions, and someone else's connector sends it."""

from tests.support.theirs import drain, start_connector

MAPPING = 'tables.outcomes.properties = { tags.type = "list", counts.type = "list" }'


def test_it_is_a_dead_letter_and_postgres_tells_it_from_a_list_of_nulls(bare):
    bare.create_loose_tables()
    bare.sql("ALTER TABLE outcomes ADD tags text[], ADD counts int[]")
    bare.use(MAPPING)
    start_connector(bare, partitions=1)
    bare.outcome("texts", tags="{{x,y},{z,w}}")
    bare.outcome("integers", counts="{{1,2},{3,4}}")
    bare.outcome("nulls", counts="{NULL,NULL}")
    bare.outcome("flat", tags="{x}", counts="{1,NULL}")
    bare.agent("deep", tools_allowed="{{{x}},{{y}}}")
    bare.agent("flat", tools_allowed=["x"])
    drain(bare)
    bad = {"texts", "integers", "agent:a:deep"}

    bare.setup(LINEAGE_POSTGRES_URL="")
    bare.catch_up(LINEAGE_POSTGRES_URL="")
    assert {letter["key"] for letter in bare.letters()} == {*bad, "nulls"}
    assert [(node["tags"], node["counts"]) for node in bare.graph()[0]] == [(["x"], [1])]

    bare.ok("replay", "--from", "earliest")
    bare.catch_up()
    assert {one["key"]: one["code"] for one in bare.letters()} == dict.fromkeys(bad, "bad-value")
    assert bare.node("nulls")["counts"] == []
