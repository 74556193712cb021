"""Compares the graph with Postgres beside the consumer loop, and queues repairs of what differs."""

import threading
import time
import uuid
from contextlib import suppress

from neo4j import Transaction

from pipeline.bookkeeping import letters, repair_queue, self_check_state, workers
from pipeline.bookkeeping.freshness import read_freshness
from pipeline.bookkeeping.self_check_state import LEASE_SECONDS, State
from pipeline.bookkeeping.waiting import Mark
from pipeline.changes.mapping import ColumnMapping
from pipeline.changes.marks import KEYS_PER_REPAIR, Repair, repairs_of
from pipeline.errors import CannotRun, PipelineError, TryLater
from pipeline.graph import stored
from pipeline.graph.connection import Graph
from pipeline.projections.lineage import LINKS
from pipeline.projections.registry import ESCALATIONS
from pipeline.reconcile import slices
from pipeline.reconcile.comparison import Comparison
from pipeline.reconcile.lease import Interrupted
from pipeline.reconcile.ledger import Ledger
from pipeline.reconcile.sides import Sides, no_progress, open_sides
from pipeline.settings import Settings
from pipeline.telemetry import metrics
from pipeline.telemetry.logs import log

_REASON = "the self-check found a difference"
_WARM_UP_SECONDS = 3  # of work without rest, since Neo4j has each query to plan
_LONGEST_REST = LEASE_SECONDS / 2
_STORE_SECONDS = 5  # also the least time from one round's start to the next's
_TURN_SECONDS = 60  # after which the tables are described again
_FEWEST, _MOST = 50, 3_200  # keys in a slice
_SLICE_SECONDS = 0.2


class SelfCheck:
    """Every worker has one, and the one with the lease works."""

    def __init__(
        self, settings: Settings, mapping: ColumnMapping, graph: Graph, stop: threading.Event
    ) -> None:
        self._settings, self._mapping, self._graph, self._stop = settings, mapping, graph, stop
        self._owner = uuid.uuid4().hex
        self._state: State | None = None
        self._newest = slices.Newest()
        self._count = 4 * _FEWEST
        self._credit: float = _WARM_UP_SECONDS
        self._woke_at = self._stored_at = time.monotonic()

    def run(self) -> None:
        """Until `stop` is set."""
        while not self._stop.is_set():
            with suppress(Interrupted):
                try:
                    self._turn(self._hold())
                    continue
                except PipelineError as error:
                    self._note(error)
            self._stop.wait(_STORE_SECONDS)
        with suppress(PipelineError, Interrupted):
            if self._state:
                self._hold(seconds=0)

    def _note(self, error: PipelineError) -> None:
        log.debug("the self-check is waiting", why=str(error))
        if self._state and isinstance(error, CannotRun):  # the workers report outages
            self._state.error = str(error)
            with suppress(PipelineError):
                self._hold()

    def _hold(self, seconds: int = LEASE_SECONDS) -> State:
        """Store our progress. Raises Interrupted if another worker has taken over, or a wipe."""
        ours = self._state
        held = self._graph.write(lambda tx: self_check_state.hold(tx, self._owner, ours, seconds))
        self._stored_at = time.monotonic()
        if held != ours:
            self._state = held
        if self._state is None or (ours and self._state is not ours):
            raise Interrupted
        return self._state

    def _rest(self, least: float = 0) -> None:
        """For so long that the work since the last rest comes to our share of the time."""
        worked = time.monotonic() - self._woke_at
        metrics.SELF_CHECK_SECONDS.inc(worked)
        free = min(worked, self._credit)
        self._credit -= free
        earned = min((worked - free) * (1 / self._settings.self_check_share - 1), _LONGEST_REST)
        if self._stop.wait(max(earned, least)):
            raise Interrupted
        self._woke_at = time.monotonic()
        if self._woke_at - self._stored_at > _STORE_SECONDS:
            self._hold()

    def _turn(self, state: State) -> None:
        self._woke_at = began = round_began = time.monotonic()
        settings = self._settings
        if workers.mapping_trouble(settings, workers.running(settings)):
            raise TryLater("The workers do not all have the same mapping.")
        with open_sides(settings, self._mapping, self._graph) as sides:
            state.error = None
            walks = {walk.name: walk for walk in slices.walks(sides)}
            following = dict(zip(walks, list(walks)[1:], strict=False))
            while walks and time.monotonic() - began < _TURN_SECONDS:
                if state.walk not in walks:
                    state.walk, state.place = next(iter(walks)), None
                walk = walks[state.walk]
                keys, place = walk.take(state.place, self._count)
                self._compare(sides, state, walk.table, keys)
                if place:  # a table of one slice has no newer rows than those
                    self._compare(sides, state, *self._newest.take(sides, self._count))
                elif walk.name not in following:
                    self._end_round(sides, state)
                state.walk, state.place = walk.name if place else following.get(walk.name), place
                if state.walk is None:
                    self._hold()
                    self._rest(round_began + _STORE_SECONDS - time.monotonic())
                    round_began = time.monotonic()
        self._rest(0 if walks else _TURN_SECONDS)

    def _compare(self, sides: Sides, state: State, table: str, keys: list[str]) -> None:
        if keys:
            with Ledger() as ledger:
                began, comparison = time.monotonic(), Comparison(sides, ledger, no_progress)
                comparison.look(table, keys)
                self._resize(time.monotonic() - began)
                differing = self._unlettered(ledger)
                if ledger.count_suspects():
                    comparison.settle(self._pass_mark)
                    comparison.drop_unsettled()
                    differing |= {key for _, key, _ in ledger.verdicts()}
            state.compared, state.compared_at = state.compared + len(keys), _now()
            metrics.SELF_CHECK_COMPARED.inc(len(keys))
            rows, strays = stored.split_strays(list(differing))
            # So many suggest a fault of the whole table, and a stray has no key to go by.
            whole = strays or len(rows) > min(max(len(keys) // 2, _FEWEST), KEYS_PER_REPAIR)
            wanted = [Repair(reason=_REASON, table=table)] if whole else None
            self._found(state, len(differing), wanted or repairs_of(table, rows, _REASON))
        self._rest()

    def _resize(self, seconds: float) -> None:
        """Rows can be large, and a server slow."""
        if seconds > _SLICE_SECONDS:
            self._count = max(self._count // 2, _FEWEST)
        elif seconds < _SLICE_SECONDS / 3:
            self._count = min(self._count * 2, _MOST)

    def _unlettered(self, ledger: Ledger) -> set[str]:
        """The keys of rows that cannot be projected, and of which no dead letter tells."""
        bad = {rejection.row_id: rejection.key or "" for rejection in ledger.rejections()}
        for last_look in False, True:
            if bad and last_look:
                self._pass_mark()
            for letter in letters.find(self._graph, ids=list(bad)) if bad else ():
                del bad[letter.id]
        return set(bad.values())

    def _end_round(self, sides: Sides, state: State) -> None:
        """What is derived from many rows, and the indexes. Any repair of a table mends both."""
        with Ledger() as ledger:
            Comparison(sides, ledger, no_progress).look_at_pairs()
            count = sum(len(keys) for keys in ledger.suspects(ESCALATIONS, KEYS_PER_REPAIR))
        count += len(sides.missing_indexes())
        table = LINKS.name if LINKS.name in sides.tables else None
        self._found(state, count, [Repair(reason=_REASON, table=table)])
        state.round_at = _now()

    def _found(self, state: State, count: int, wanted: list[Repair]) -> None:
        if not count:
            return

        def enqueue(tx: Transaction) -> None:
            held_at = read_freshness(tx).through
            for repair in wanted:
                guarded = repair.model_copy(update={"guarded": True})
                repair_queue.enqueue(tx, guarded, held_at=held_at, due=0)

        log.warning("the graph differs from Postgres", table=wanted[0].table, differences=count)
        self._graph.write(enqueue)
        metrics.SELF_CHECK_DIFFERENCES.inc(count)
        state.differences, state.difference_at = state.differences + count, _now()
        self._hold()
        self._pass_mark()  # or we would count them again before they are repaired

    def _pass_mark(self) -> int:
        """However long that takes: a graph that is behind cannot be judged."""
        if not self._settings.log.carries_marks:
            self._rest(_STORE_SECONDS)  # for the connector
        mark = Mark(self._settings, self._graph)
        while not mark.passed():
            self._rest(0.1 + mark.pause)
        return mark.stamp


def _now() -> int:
    return time.time_ns() // 1000
