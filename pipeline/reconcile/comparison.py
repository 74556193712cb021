"""Compares both sides element by element, and tells drift from rows that are on their way."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import TypeVar

from neo4j import Transaction

from pipeline.bookkeeping import repair_queue
from pipeline.bookkeeping.freshness import read_freshness
from pipeline.changes.keys import fits_index
from pipeline.graph import escalations, stored
from pipeline.graph.stored import Stored
from pipeline.projections import ALL_KINDS, ALL_TABLES
from pipeline.projections.kinds import Element
from pipeline.projections.registry import ESCALATION, ESCALATIONS
from pipeline.reconcile.expected import Expected
from pipeline.reconcile.ledger import (
    GRAPH,
    PLACEHOLDER,
    POSTGRES,
    Entry,
    Ledger,
    expected_entry,
    fingerprint,
)
from pipeline.reconcile.rewrite import CHUNK
from pipeline.reconcile.sides import Progress, Sides, counting

T = TypeVar("T")

# A row that is absent twice may have come and gone in between, so one strike is not enough.
_STRIKES = 3
_ROUNDS = 10
_TURN = 1_000
_COUNTING_SECONDS = 3600


def chunks(items: Iterable[T], size: int = CHUNK) -> Iterator[list[T]]:
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, size)):
        yield chunk


class Comparison:
    def __init__(self, sides: Sides, ledger: Ledger, progress: Progress) -> None:
        self.sides = sides
        self.ledger = ledger
        self._progress = progress
        self.expected = Expected(sides, ledger)
        self._written: set[str] = set()

    def take_written(self, name: str, keys: list[str], written: dict[str, Entry]) -> None:
        """Take Postgres's side of these keys from the refill, which has just read them.

        Every key of the table has to come this way, for `scan` will not read it again.
        """
        self._written.add(name)
        self.ledger.add(list(written.values()))
        if others := [key for key in keys if key not in written]:
            for _, entries in self._read_rows(name, others).values():
                self.ledger.add(entries)

    def scan(self, names: Iterable[str], tenant: str | None) -> None:
        """Read both sides whole, and note the keys at which they differ as suspects."""
        for name in names:
            rows = () if name in self._written else self.expected.scan(name, tenant)
            # After an error its threads must be done before the driver closes under them.
            with closing(stored.scan(self.sides.graph, ALL_KINDS[name], tenant)) as scanned:
                found = itertools.starmap(partial(expected_entry, name), rows)
                held = map(partial(_entry, name), scanned)
                # In turns, so that each server reads on while we handle what the other has sent.
                turns = itertools.zip_longest(chunks(found, _TURN), chunks(held, _TURN))
                for ours, theirs in turns:
                    self.ledger.add([*(ours or ()), *(theirs or ())])
                    self._progress(f"reading {name}", len(ours or theirs or ()))
        self._progress("comparing", 0)
        doubled = [name for name, source in self.sides.tables.items() if not source.unique]
        self.ledger.find_suspects(doubled=doubled)

    def look(self, name: str, keys: list[str]) -> None:
        """Like `scan`, for these keys and all else that their rows own."""
        table = ALL_TABLES[name]
        rows = set(map(table.row_key, keys))
        keys = list({*keys, *rows, *(own for row in rows for own in table.attached_keys(row))})
        held = stored.read(self.sides.graph, ALL_KINDS[name], list(filter(fits_index, keys)))
        self.ledger.add([_entry(name, element) for element in held])
        self.ledger.add([e for _, entries in self._read_rows(name, keys).values() for e in entries])
        self.ledger.find_suspects(doubled=[name] * (not self.sides.tables[name].unique))

    def look_at_pairs(self) -> None:
        """Compare the counts with the graph's own links, and take locks only if they differ."""
        with self.sides.graph.reading(_COUNTING_SECONDS) as tx:
            counted, edges = _pairs(tx)
        self.ledger.add([expected_entry(ESCALATIONS, *one) for one in counted.items()])
        self.ledger.add([_entry(ESCALATIONS, edge) for edge in edges])
        self.ledger.find_suspects()
        self._settle_busy_pairs()
        self.drop_unsettled()

    def settle(self, pass_mark: Callable[[], int | None]) -> bool:
        """Check the suspects again past a mark, until each is cleared or confirmed.

        `pass_mark` returns the stamp that the graph has passed, or None if it is not catching up.
        Then one more look decides, and this returns False.
        """
        self.ledger.set_strikes(0)
        self.expected.accept_refusals()
        for round_ in range(_ROUNDS):
            if round_ == _STRIKES:
                self._settle_busy_pairs()
            if not self.ledger.count_suspects(under=_STRIKES):
                break
            for name, keys in self._suspects(_STRIKES):
                for key, (version, entries) in self._read_rows(name, keys).items():
                    self.ledger.replace(name, key, POSTGRES, entries)
                    self.ledger.note_version(name, key, version)
            stamp = pass_mark()
            for name, keys in self._suspects(_STRIKES):
                self._look_again(name, keys, stamp)
                self._progress("checking again", len(keys))
            if stamp is None:
                self.ledger.set_strikes(_STRIKES)
                return False
        return True

    def look_after_mending(self, name: str, keys: list[str], written: dict[str, Entry]) -> None:
        """Compare with the rows as they were written, however they have changed since."""
        for key in keys:
            self.ledger.replace(name, key, POSTGRES, [written[key]] if key in written else [])
        self._look_again(name, keys, None)

    def drop_unsettled(self) -> int:
        """Leave out the rows that changed at every look, and return how many they are."""
        count = self.ledger.count_suspects(under=_STRIKES)
        for name, keys in self._suspects(_STRIKES):
            for key in keys:
                self.ledger.replace(name, key, POSTGRES, [])
                self.ledger.replace(name, key, GRAPH, [])
                self.ledger.clear(name, key)
        return count

    def _settle_busy_pairs(self) -> None:
        """A count that keeps moving never meets Postgres's, and no later change would mend it."""
        queue = repair_queue.pending(self.sides.graph)
        if all(queued.repair.keys is not None for queued in queue):  # else counts are not kept up
            self.settle_pairs(under=_STRIKES)

    def settle_pairs(self, under: int | None = None) -> None:
        """Check suspect counts against the graph's own links, which are compared one by one."""
        ledger, name = self.ledger, ESCALATIONS
        busy = [key for keys in ledger.suspects(name, CHUNK, under=under) for key in keys]
        if not busy:
            return
        counted, edges = counting(self.sides.graph, self.sides.identity, _pairs)
        held = defaultdict(list)
        for edge in edges:
            held[edge.key].append(_entry(name, edge))
        for key in busy:
            wanted = [expected_entry(name, key, counted[key])] if key in counted else []
            ledger.replace(name, key, POSTGRES, wanted)
            ledger.replace(name, key, GRAPH, held[key])
            if _agree(wanted, held[key]):
                ledger.clear(name, key)
            else:
                ledger.note_version(name, key, None)
                ledger.strike(name, key, None, _STRIKES)

    def _suspects(self, under: int) -> Iterator[tuple[str, list[str]]]:
        for name in ALL_KINDS:
            for keys in self.ledger.suspects(name, CHUNK, under=under):
                yield name, keys

    def _look_again(self, name: str, keys: list[str], stamp: int | None) -> None:
        ledger = self.ledger
        held = defaultdict(list)
        for element in stored.read(self.sides.graph, ALL_KINDS[name], keys):
            held[element.key].append(_entry(name, element))
        with self.sides.graph.reading() as tx:
            # A replay or a redelivery may have taken the graph back since it passed the mark.
            fair = stamp is not None and read_freshness(tx).through >= stamp
        for key, (version, after) in self._read_rows(name, keys).items():
            ledger.replace(name, key, GRAPH, held[key])
            if _agree(ledger.entries(name, key, POSTGRES), held[key]):
                ledger.clear(name, key)
            elif _agree(after, held[key]):
                ledger.replace(name, key, POSTGRES, after)
                ledger.clear(name, key)
            else:
                ledger.strike(name, key, version, int(fair))

    def _read_rows(self, name: str, keys: list[str]) -> dict[str, tuple[str | None, list[Entry]]]:
        return {
            key: (version, [expected_entry(name, key, element)] if element else [])
            for key, (version, element) in self.expected.read(name, keys).items()
        }


def _pairs(tx: Transaction) -> tuple[dict[str, Element], list[Stored]]:
    return escalations.count_all(tx, None), list(stored.scan_in(tx, ESCALATION, None))


def _entry(table: str, element: Stored) -> Entry:
    key, shape, properties, placeholder = element
    if placeholder:
        return Entry(table, key, GRAPH, None, PLACEHOLDER)
    tenant = properties.get("tenant_id")
    owner = tenant if type(tenant) is str else None
    return Entry(table, key, GRAPH, owner, fingerprint(shape, properties))


def _agree(expected: list[Entry], held: list[Entry]) -> bool:
    found = [entry.fingerprint for entry in held]
    return found == [expected[0].fingerprint] if expected else found in ([], [PLACEHOLDER])
