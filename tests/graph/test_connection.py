import gc
import weakref

from pipeline.graph.connection import Graph
from pipeline.graph.wire import Rows


def test_sent_rows_are_freed_without_waiting_for_the_collector(bare):
    rows = Rows([{"summary": "long"}])
    left = weakref.ref(rows)
    gc.disable()
    try:
        with Graph(bare.settings) as graph, graph.reading() as tx:
            assert tx.run("RETURN size($rows)", rows=rows).single()[0] == 1
            del rows
            assert left() is None
    finally:
        gc.enable()
