import hashlib
from collections import defaultdict
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from pipeline.reconcile import spool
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


def entry(number, side, version):
    if version is None:
        return Entry(TABLE, str(number), side, None, PLACEHOLDER)
    value = hashlib.sha256(f"{number} {version}".encode()).digest()
    # Few first bytes, so that the order within a run matters.
    return Entry(TABLE, str(number), side, TENANTS[number % 3], bytes([value[0] % 3]) + value[1:])


def plain_digests(entries):
    owned = defaultdict(list)
    for one in entries:
        if one.fingerprint:
            owned[one.tenant, one.side].append(one.fingerprint)
    return {
        owner: Digest(len(values), hashlib.sha256(b"".join(sorted(values))).hexdigest())
        for owner, values in owned.items()
    }


@given(HISTORIES, st.sampled_from([1, 7, 1024]), st.integers(0, 30))
def test_the_ledger_agrees_with_a_plain_comparison(history, buckets, mended):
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
    with patch.multiple(spool, _BUCKETS=buckets, _GROUPED_AT_ONCE=9, _FEW=3), Ledger() as ledger:
        for start in range(0, len(entries), 4):
            ledger.add(entries[start : start + 4])
        ledger.find_suspects()
        assert {key for keys in ledger.suspects(TABLE, 3) for key in keys} == differing
        assert ledger.digests(None) == plain_digests(entries)

        new = entry(mended, GRAPH, 2)
        ledger.replace(TABLE, new.key, GRAPH, [new])
        entries = [one for one in entries if one[:3] != new[:3]] + [new]
        assert ledger.entries(TABLE, new.key, GRAPH) == [new]
        assert ledger.digests(None) == plain_digests(entries)
        assert ledger.digests("acme") == plain_digests(e for e in entries if e.tenant == "acme")


def test_a_key_that_is_double_on_both_sides_is_a_suspect_where_postgres_allows_that():
    with Ledger() as ledger:
        ledger.add([entry(1, side, version) for side in (POSTGRES, GRAPH) for version in (0, 1)])
        ledger.add([entry(2, side, 0) for side in (POSTGRES, GRAPH)])
        ledger.find_suspects(unique=False)
        assert list(ledger.verdicts()) == [(TABLE, "1", "duplicate")]
