"""Transactions with a timeout, and Neo4j's errors sorted into our kinds of failure."""

import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, LiteralString, Self, TypeVar

import neo4j
from neo4j import Bookmarks, Transaction
from neo4j.exceptions import ConfigurationError, DriverError, Neo4jError, TransientError

from pipeline.errors import BadRecord, CannotRun, PipelineError, TryLater
from pipeline.graph.parameters import Rows
from pipeline.limits import LARGE_ROW
from pipeline.settings import Settings, tls

T = TypeVar("T")

_COLLISION_ATTEMPTS = 8
_BAD_URI = "NEO4J_URI must look like bolt://host:7687 or neo4j+s://host, with no password."


class TooMuch(TryLater):
    """The transaction ran out of memory or time. A smaller one may pass."""


class OutOfMemory(TooMuch):
    """For one row, that is the row's fault only if it is large. Otherwise Neo4j is overloaded."""


class Refused(BadRecord):
    """Neo4j rejected the transaction for a reason that may lie in its data."""


class _Collision(TryLater):
    """Two transactions wanted the same nodes; this one lost."""


def may_be_a_rows_fault(error: Exception, size: Callable[[], int]) -> bool:
    """For a write of one row that failed. Its `size` is asked for only if that decides."""
    if isinstance(error, OutOfMemory):
        return size() >= LARGE_ROW
    return isinstance(error, Refused)


class Graph:
    """The Neo4j database. Safe to share between threads.

    In a cluster, a read has all that the leader had when it began. So it has what any process
    wrote, or waited for, before. No bookmark is kept: a restored database would never reach it.
    """

    def __init__(self, settings: Settings) -> None:
        self.uri = settings.require("neo4j_uri")
        self._database = settings.neo4j_database
        self.timeout = settings.transaction_timeout
        password = settings.neo4j_password
        uri, trust = _secured(self.uri, settings)
        # With bolt:// one server gets every transaction, so it cannot lag behind another.
        self._routed = uri.lower().startswith("neo4j")
        self._at_leader = neo4j.WRITE_ACCESS if self._routed else neo4j.READ_ACCESS
        self._was_admitted = False
        try:
            self._driver = neo4j.GraphDatabase.driver(
                uri,
                auth=(settings.neo4j_username, password.get_secret_value()) if password else None,
                connection_timeout=5,
                connection_acquisition_timeout=15,
                notifications_min_severity="OFF",
                telemetry_disabled=True,
                **trust,
            )
        except (ConfigurationError, ValueError):
            raise CannotRun(_BAD_URI) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._driver.close()

    @contextmanager
    def reading(self, timeout: float | None = None) -> Iterator[Transaction]:
        """A READ transaction, in which Neo4j refuses writes."""
        with self._transaction(neo4j.READ_ACCESS, timeout, self._leaders_bookmarks()) as tx:
            yield tx

    @contextmanager
    def reading_after(
        self, first: Callable[[Transaction], T], timeout: float | None = None
    ) -> Iterator[tuple[T, Transaction]]:
        """What `first` read, and a transaction that has the whole of every commit that it saw.

        Neo4j shows a commit's properties before it has updated the indexes. A transaction with
        a bookmark waits for that. `first` runs on the leader, since later reads go by its state.
        """
        with self._session(self._at_leader) as session:
            with _begun(session, timeout or self.timeout) as tx:
                seen = first(tx)
            bookmarks = session.last_bookmarks()
        with self._transaction(neo4j.READ_ACCESS, timeout, bookmarks) as tx:
            yield seen, tx

    def read(self, query: LiteralString, **parameters: Any) -> list[dict[str, Any]]:
        with self.reading() as tx:
            return [dict(record) for record in tx.run(query, parameters)]

    def now(self) -> int:
        """Microseconds by the clock of Neo4j's leader, which all our processes share."""
        with self._transaction(self._at_leader, None) as tx:
            return int(scalar(tx, "RETURN timestamp()")) * 1000

    def write(self, work: Callable[[Transaction], T], timeout: float | None = None) -> T:
        """Run `work` in one transaction, again if it collides with another writer."""
        attempt = 0
        while True:
            try:
                with self._transaction(neo4j.WRITE_ACCESS, timeout) as tx:
                    return work(tx)
            except _Collision:
                attempt += 1
                if attempt == _COLLISION_ATTEMPTS:
                    raise
                time.sleep(random.uniform(0, 0.005 * 2**attempt))

    def _leaders_bookmarks(self) -> Bookmarks | None:
        if not self._routed:
            return None
        with self._session(self._at_leader) as session:
            session.run(neo4j.Query("RETURN 1", timeout=self.timeout)).consume()
            return session.last_bookmarks()

    @contextmanager
    def _transaction(
        self, mode: str, timeout: float | None, after: Bookmarks | None = None
    ) -> Iterator[Transaction]:
        with self._session(mode, after) as session, _begun(session, timeout or self.timeout) as tx:
            yield tx

    @contextmanager
    def _session(self, mode: str, after: Bookmarks | None = None) -> Iterator[neo4j.Session]:
        try:
            with self._driver.session(
                database=self._database, default_access_mode=mode, bookmarks=after
            ) as session:
                yield session
            self._was_admitted = True
        except Neo4jError as error:
            raise self._sort(error) from error
        except DriverError as error:
            raise tls.refusal(error, "Neo4j", "NEO4J_URI", "NEO4J_CA_FILE") or TryLater(
                f"Neo4j does not answer at {self.uri}. Check that it runs, and NEO4J_URI."
            ) from error

    def _sort(self, error: Neo4jError) -> PipelineError:
        code, message = error.code or "", error.message or ""
        if ".Security." in code:
            # Anyone's wrong passwords lock a user out for some seconds.
            locked_out = code.endswith("RateLimit") and self._was_admitted
            if error.is_retryable() or locked_out:
                return TryLater(f"Neo4j cannot confirm our login now ({code}).")
            return CannotRun(
                f"Neo4j refused access: {message} Check NEO4J_USERNAME and NEO4J_PASSWORD."
            )
        if code.endswith("DatabaseNotFound"):
            return CannotRun(f"Neo4j has no database {self._database!r}. Check NEO4J_DATABASE.")
        if code.endswith("SyntaxError"):
            return CannotRun(f"Neo4j must be 5.26 or later. It said: {message[:300]}")
        if code.endswith(("DeadlockDetected", "EntityNotFound")) or "has relationships" in message:
            return _Collision(f"Neo4j transactions keep colliding ({code}).")
        if "Memory" in code:
            return OutOfMemory(f"A Neo4j transaction ran out of memory ({code}).")
        if "TimedOut" in code:
            return TooMuch(
                f"A Neo4j transaction ran out of time ({code}). A Neo4j that is busy, or has just "
                "started, may manage it at the next try."
            )
        if isinstance(error, TransientError) or any(
            kind in code for kind in (".Transaction.", ".Cluster.", "ReadOnly", "Unavailable")
        ):
            return TryLater(f"Neo4j cannot take this now ({code}).")
        # The rest of the message quotes values and ids, which are private and change each time.
        gist = re.sub(r"\(\d+\)", "", re.split(r" = |\. |\n", message)[0])[:200].rstrip(".")
        return Refused("refused", f"Neo4j refused it: {gist} ({code}).")


@contextmanager
def _begun(session: neo4j.Session, timeout: float) -> Iterator[Transaction]:
    """Commits, or leaves the rollback to the closing session.

    A failed query returns its connection to the pool at once. The driver's own `with` block
    would still roll back on it, in the middle of whatever another thread does there by then.
    """
    tx = session.begin_transaction(timeout=timeout)
    tx.run = partial(_run_and_let_go, tx.run)  # type: ignore[method-assign]
    yield tx
    if not tx.closed():
        tx.commit()


def _run_and_let_go(
    run: Callable[..., neo4j.Result],
    query: LiteralString,
    parameters: dict[str, Any] | None = None,
    /,
    **more: Any,
) -> neo4j.Result:
    """A result keeps its parameters, in a cycle. The collector counts objects and not bytes, so
    hundreds of megabytes of sent rows would wait for it. So it gets copies, which we empty."""
    given = {**(parameters or {}), **more}
    lent: dict[str, Rows | dict[str, Any]] = {
        name: Rows(value) if isinstance(value, list) else dict(value)
        for name, value in given.items()
        if isinstance(value, list | dict)
    }
    try:
        return run(query, given | lent)
    finally:
        for copy in lent.values():
            copy.clear()


def _secured(uri: str, settings: Settings) -> tuple[str, dict[str, Any]]:
    """The URI and the options for the driver, which takes our trust only with a plain scheme."""
    found = re.fullmatch(r"(?is)(bolt|neo4j)(\+s|\+ssc)?(://[^@]*)", uri)
    if not found:
        raise CannotRun(_BAD_URI)
    scheme, security, rest = found.groups("")
    if settings.neo4j_ca_file is None:
        return uri, {}
    if security.lower() != "+s":
        raise CannotRun(
            f"NEO4J_CA_FILE is set, but {scheme}{security}:// checks no certificate. "
            f"Begin NEO4J_URI with {scheme}+s://."
        )
    return scheme + rest, {"ssl_context": tls.trusting("NEO4J_CA_FILE", settings.neo4j_ca_file)}


def require_present(present: bool) -> None:
    """After a MERGE. Neo4j ignores writes to a node that was deleted while we waited for it."""
    if not present:
        raise _Collision("Another transaction keeps deleting the nodes that this one writes.")


def scalar(tx: Transaction, query: LiteralString, /, **parameters: Any) -> Any:
    """The one value that a query returns, or None if it returns no row."""
    record = tx.run(query, parameters).single()
    return None if record is None else record[0]
