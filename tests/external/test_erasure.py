"""Someone else's topics are never cut, and their records need not say when they were committed."""

import pytest

from tests.support.erasure import in_graph, in_topic, replay_slowly
from tests.support.theirs import FLATTENED, NO_SCHEMA, start_connector
from tests.support.waiting import until


@pytest.mark.extra
def test_what_stays_in_their_topics_is_named_and_never_shows_again(bare):
    bare.create_loose_tables()
    rewrite = {
        "transforms.flat.delete.tombstone.handling.mode": "rewrite",
        "schema.include.list": "public",
    }
    outcomes, *_ = start_connector(bare, FLATTENED | NO_SCHEMA | rewrite, partitions=1)
    bare.setup()
    flags = "forget", "--tenant", "a", "--flow", "marker", "--yes", "--json"
    bare.sql(bare.ok("setup", "--dry-run").out)
    worker = bare.start_worker()
    bare.outcome("marker", correlation_id="marker")
    bare.outcome("again", correlation_id="marker", summary="marker")
    bare.link("marker", "again", "bad")
    until(lambda: bare.letters() and len(bare.graph()[0]) == 2)
    assert in_topic(bare, bare.letter_topic, "marker")

    done = bare.ok(*flags).json
    assert done["cuts"] == [bare.letter_topic]
    assert [(one["remain"], bool(one["expire_by"])) for one in done["kafka"]] == [
        *[(True, True)] * 3,
        (False, False),
    ]
    assert in_graph(bare, "marker") == []
    bare.outcome("again", summary="anew")
    until(lambda: bare.node("again"))
    worker.stop()
    assert in_topic(bare, outcomes, "marker")
    assert replay_slowly(bare, "marker") == []
    bare.catch_up()
    assert bare.node("again")["summary"] == "anew"
    assert (bare.letters("--state", "all"), in_topic(bare, bare.letter_topic, "marker")) == ([], {})
