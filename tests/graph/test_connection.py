import gc
import weakref
from contextlib import ExitStack

import pytest

from pipeline.graph.connection import Graph, Refused, scalar
from pipeline.graph.parameters import Rows


def test_sent_rows_are_freed_without_waiting_for_the_collector(neo):
    rows = Rows([Rows(["long"])])
    left = weakref.ref(rows[0])
    gc.disable()
    try:
        with Graph(neo.settings) as graph, graph.reading() as tx:
            assert tx.run("RETURN size($rows)", rows=rows).single()[0] == 1
            del rows
            assert left() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("opening", ["reading", "reading_after"])
def test_a_failed_transaction_leaves_alone_the_next_user_of_its_connection(neo, opening):
    with Graph(neo.settings) as graph, ExitStack() as other_thread:
        failing = graph.reading() if opening == "reading" else graph.reading_after(lambda _: None)
        others = []

        def fail(tx):
            try:
                scalar(tx, "RETURN 1 / $n", n=0)
            finally:
                # The pool has the connection back already, and lends it again.
                others.append(other_thread.enter_context(graph.reading()))
                scalar(others[0], "RETURN 1")

        with pytest.raises(Refused, match="by zero"), failing as opened:
            fail(opened if opening == "reading" else opened[1])
        assert scalar(others[0], "RETURN 2") == 2


def test_work_that_raises_is_undone_and_gives_its_locks_back(neo):
    def work(tx):
        scalar(tx, "MATCH (n:Counted) SET n.count = 2 RETURN n.count")
        raise LookupError

    with Graph(neo.settings) as graph:
        graph.write(lambda tx: tx.run("CREATE (:Counted {count: 1})").consume())
        with pytest.raises(LookupError):
            graph.write(work)
        added = "MATCH (n:Counted) SET n.count = n.count + 10 RETURN n.count"
        assert graph.write(lambda tx: scalar(tx, added), timeout=5) == 11


def test_a_query_leaves_the_callers_parameters_as_they_were(neo):
    keys, given = ["a", "b"], {"names": Rows(["c"])}
    with Graph(neo.settings) as graph, graph.reading() as tx:
        result = tx.run(
            "UNWIND $keys + $given.names AS key RETURN key", {"keys": keys}, given=given
        )
        assert (result.value(), keys, given) == (["a", "b", "c"], ["a", "b"], {"names": ["c"]})
