"""Signed checkpoints, and the two kinds of proof, in the forms that C2SP gives them."""

from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime

import orjson
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from psycopg import sql
from pydantic import BaseModel

from pipeline.errors import NotFound, TryLater
from pipeline.evidence.history import leaves, store, tree, waiting
from pipeline.evidence.history.checkpoints import Checkpoint
from pipeline.evidence.history.store import Stored
from pipeline.evidence.history.survey import snapshot
from pipeline.evidence.history.tree import Tree
from pipeline.evidence.history.verifying import Check
from pipeline.postgres import rows
from pipeline.postgres.connection import Connection, connect
from pipeline.postgres.history import State

_HASHES = sql.SQL(
    """SELECT hash FROM lineage.history_leaves
    WHERE log = {} AND position >= {} AND position < {} ORDER BY position"""
)
_LATEST = """SELECT position, salt, entry FROM lineage.history_leaves
    WHERE row_key = %s AND log = %s ORDER BY position DESC LIMIT 1"""


class Signed(BaseModel):
    tenant_id: str
    origin: str
    size: int
    sealed_through: datetime | None
    note: str
    verifier_key: str


def sign(postgres: Connection, state: State, tenant: str, key: Ed25519PrivateKey) -> Signed:
    """The log as far as it is sealed."""
    latest = store.find(postgres, state, tenant).checkpoint
    return Signed(
        tenant_id=tenant,
        origin=latest.origin,
        size=latest.size,
        sealed_through=state.sealed_through,
        note=latest.note(key),
        verifier_key=latest.verifier_key(key.public_key()),
    )


@contextmanager
def _sealed(check: Check) -> Iterator[tuple[Connection, State]]:
    with connect(check.settings) as postgres:
        waiting.require_on(check.settings, postgres)
    if why := waiting.catch_up(check.settings, check.patience):
        raise TryLater(f"History has not caught up, so nothing was signed. {why}")
    with snapshot(check.settings) as still:
        yield still, waiting.require_on(check.settings, still)


def checkpoint(check: Check, key: Ed25519PrivateKey) -> Signed:
    with _sealed(check) as (still, state):
        return sign(still, state, check.tenant, key)


def inclusion(check: Check, key: Ed25519PrivateKey, table: str, id_: str) -> str:
    """Of a row's latest version, as c2sp.org/tlog-proof has it."""
    with _sealed(check) as (still, state):
        stored = store.find(still, state, check.tenant)
        found = still.execute(_LATEST, (leaves.row_key(check.tenant, table, id_), stored.id))
        if (leaf := found.fetchone()) is None:
            raise NotFound(f"The history of {check.tenant} has no row {id_} of {table}.")
        position, salt, entry = leaf
        extra = b64encode(orjson.dumps({"salt": salt.hex(), "entry": entry})).decode()
        proof = _proof(still, stored, tree.inclusion(position, stored.tree.size), key)
    return f"c2sp.org/tlog-proof@v1\nextra {extra}\nindex {position}\n{proof}"


def consistency(check: Check, key: Ed25519PrivateKey, earlier: Checkpoint) -> str:
    """As c2sp.org/tlog-witness has it. Raises NotFound if there is none."""
    with _sealed(check) as (still, state):
        stored = store.find(still, state, check.tenant)
        if _root(still, stored, range(min(earlier.size, stored.tree.size))) != earlier.root:
            raise NotFound(
                "The log does not begin with that checkpoint. See `lineage history verify`."
            )
        proof = _proof(still, stored, tree.consistency(earlier.size, stored.tree.size), key)
    return f"old {earlier.size}\n{proof}"


def _proof(still: Connection, stored: Stored, parts: list[range], key: Ed25519PrivateKey) -> str:
    lines = (f"{b64encode(_root(still, stored, part)).decode()}\n" for part in parts)
    return f"{''.join(lines)}\n{stored.checkpoint.note(key)}"


def _root(still: Connection, stored: Stored, part: range) -> bytes:
    with closing(rows.stream(still, _HASHES.format(stored.id, part.start, part.stop))) as found:
        return Tree.of(hash_ for (hash_,) in found).root
