"""Setup refuses what would lose rows, before it makes anything."""

import pytest

from tests.admin.doctor.proxies import connect_with_debezium
from tests.support.events import event
from tests.support.theirs import config_for, start_connector


def refusal(rig, **env):
    result = rig.cli("setup", **env)
    assert (result.code, "Rows would be lost" in result.err) == (2, True), result
    assert rig.letter_topic not in rig.admin.list_topics(timeout=30).topics
    assert rig.sql("SELECT to_regnamespace('lineage') AS found") == [{"found": None}]
    return result.err


def test_an_old_debezium_or_a_compacted_topic_of_our_own(bare):
    connect = bare.env["LINEAGE_CONNECT_URL"]
    for version in "3.6.1.Final", "2.7.4.Final":
        with connect_with_debezium(version, connect) as url:
            assert f"Debezium {version} can skip" in refusal(bare, LINEAGE_CONNECT_URL=url)
    bare.create_topics(bare.topic, **{"cleanup.policy": "compact"})
    assert "is compacted" in refusal(bare)
    bare.configure_topic(bare.topic, "cleanup.policy", "delete")
    with connect_with_debezium("3.10.0.Final", connect) as url:
        bare.setup(LINEAGE_CONNECT_URL=url)


def test_their_old_debezium_or_a_topic_that_forgets_what_nothing_can_fill_in(bare):
    topic, row = f"{bare.name}.public.outcomes", {"outcome_id": "x", "tenant_id": "a"}
    bare.create_topics(topic, partitions=1)
    bare.use(LINEAGE_TOPICS=topic, LINEAGE_POSTGRES_URL="", LINEAGE_CONNECT_URL="")
    bare.produce(event("outcomes", "c", after=row, version="3.6.1.Final"), topic=topic)
    assert "Debezium 3.6.1.Final can skip" in refusal(bare)
    bare.produce(event("outcomes", "c", after=row, version="3.7.0.Final"), topic=topic)
    bare.configure_topic(topic, "retention.ms", 3_600_000)
    assert "less than 7 days" in refusal(bare)
    bare.configure_topic(topic, "cleanup.policy", "compact")
    assert "is compacted" in refusal(bare)
    bare.create_loose_tables()
    bare.setup(LINEAGE_POSTGRES_URL=bare.url)


@pytest.mark.extra
def test_their_connector_or_publication_leaving_changes_out(bare):
    bare.create_loose_tables()
    start_connector(bare)
    bare.stop_connector()
    for change, words in [
        ({"skipped.operations": "u"}, "leaves out inserts, updates or deletes"),
        ({"table.exclude.list": "public.outcomes"}, "does not capture public.outcomes"),
        ({"unavailable.value.placeholder": "?"}, "unavailable.value.placeholder"),
    ]:
        assert bare.connect("PUT", "/config", config_for(bare, change)).is_success
        assert words in refusal(bare)
    bare.connect("PUT", "/config", config_for(bare))
    bare.sql("ALTER PUBLICATION dbz_publication SET (publish = 'update, delete')")
    assert "No publication has all changes of public.outcomes" in refusal(bare)
