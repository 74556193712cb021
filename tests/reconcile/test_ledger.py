import hashlib
import tracemalloc
from collections import defaultdict
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from pipeline.reconcile import ledger as module
from pipeline.reconcile.ledger import GRAPH, PLACEHOLDER, POSTGRES, Digest, Entry, Ledger

TABLE = "outcomes"
TENANTS = ("acme", "Zoë", None)
# For each key, the versions that Postgres and the graph have. None is a placeholder.
HISTORIES = st.lists(
    st.one_of(
        st.just(([0], [0])),
        st.tuples(
            st.lists(st.integers(0, 1), max_size=1),
            st.lists(st.none() | st.integers(0, 1), max_size=3),
        ),
    ),
    max_size=30,
)
# Which suspect, a side, and the versions that it has there now.
CHANGES = st.lists(
    st.tuples(
        st.integers(0, 5) | st.integers(0, 30),  # often the same key again
        st.sampled_from([POSTGRES, GRAPH]),
        st.lists(st.none() | st.integers(0, 2), max_size=2),
    ),
    max_size=12,
)


def entry(number, side, version):
    if version is None:
        return Entry(TABLE, str(number), side, None, PLACEHOLDER)
    value = hashlib.sha256(f"{number} {version}".encode()).digest()
    # Few first bytes, so that the order within a run matters.
    return Entry(
        TABLE, str(number), side, TENANTS[int(number) % 3], bytes([value[0] % 3]) + value[1:]
    )


def plain_digests(entries):
    owned = defaultdict(list)
    for one in entries:
        if one.fingerprint:
            owned[one.tenant, one.side].append(one.fingerprint)
    return {
        owner: Digest(len(values), hashlib.sha256(b"".join(sorted(values))).hexdigest())
        for owner, values in owned.items()
    }


@given(HISTORIES, st.sampled_from([1, 7, 1024]), CHANGES)
def test_the_ledger_agrees_with_a_plain_comparison(history, buckets, changes):
    entries = [
        entry(number, side, version)
        for side in (POSTGRES, GRAPH)
        for number, versions in enumerate(history)
        for version in versions[side]
    ]
    differing = {
        str(number)
        for number, (ours, theirs) in enumerate(history)
        if ours != theirs and (ours, theirs) != ([], [None])
    }
    with (
        patch.multiple(module, _BUCKETS=buckets, _SPILLED_AT_ONCE=9),
        Ledger() as ledger,
    ):
        for start in range(0, len(entries), 4):
            ledger.add(entries[start : start + 4])
        ledger.find_suspects()
        assert {key for keys in ledger.suspects(TABLE, 3) for key in keys} == differing
        assert ledger.digests(None) == plain_digests(entries)

        suspects = sorted(differing)
        for chosen, side, versions in changes if suspects else ():
            number = suspects[chosen % len(suspects)]
            key, new = str(number), [entry(number, side, version) for version in versions]
            ledger.replace(TABLE, key, side, new)
            entries = [one for one in entries if one[:3] != (TABLE, key, side)] + new
            assert ledger.entries(TABLE, key, side) == new
        assert ledger.digests(None) == plain_digests(entries)
        assert ledger.digests("acme") == plain_digests(e for e in entries if e.tenant == "acme")


def test_a_key_that_is_double_on_both_sides_is_a_suspect_where_postgres_allows_that():
    with Ledger() as ledger:
        ledger.add([entry(1, side, version) for side in (POSTGRES, GRAPH) for version in (0, 1)])
        ledger.add([entry(2, side, 0) for side in (POSTGRES, GRAPH)])
        ledger.find_suspects(doubled=[TABLE])
        assert list(ledger.verdicts()) == [(TABLE, "1", "duplicate")]


def test_equal_keys_of_two_tables_do_not_cancel_out():
    with Ledger() as ledger:
        ledger.add([entry(1, POSTGRES, 0), entry(1, GRAPH, 0)._replace(table="agents")])
        ledger.find_suspects()
        assert list(ledger.verdicts()) == [("agents", "1", "extra"), (TABLE, "1", "missing")]


def test_placeholders_are_not_all_held_in_memory_at_once():
    with Ledger() as ledger, patch.object(module, "_SPILLED_AT_ONCE", 10_000):
        for start in range(0, 30_000, 10_000):
            ledger.add([entry(number, GRAPH, None) for number in range(start, start + 10_000)])
        tracemalloc.start()
        ledger.find_suspects()
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert ledger.count_suspects() == 0
    assert most < 1_000_000
