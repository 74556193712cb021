"""Stores a request's spans, in one transaction."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property

import anyio

from pipeline.errors import CannotRun
from pipeline.postgres import catalog
from pipeline.postgres.connection import Connection
from pipeline.postgres.inserting import Inserter
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.projections.mapping import mapping_of
from pipeline.serve.otlp import spans
from pipeline.serve.otlp.lineage import LINK_COLUMNS, OUTCOME_COLUMNS, Lineage
from pipeline.serve.otlp.spans import BadSpan, Refused, Span, require_within
from pipeline.settings import Settings


class Receiver:
    def __init__(
        self, settings: Settings, lend: Callable[[], AbstractContextManager[Connection]]
    ) -> None:
        self._settings, self._lend = settings, lend
        self.turns = anyio.CapacityLimiter(2)  # which bounds memory

    def store(self, tenant: str, received: Iterator[Span | BadSpan]) -> tuple[int, str]:
        """Returns how many spans were rejected, and why the first was."""
        outcomes, links, uuids = self._tables
        rows = Lineage(tenant, content=self._settings.otlp_content, uuids=uuids)
        rejected, why = 0, ""
        for count, span in enumerate(received, 1):
            require_within(count, spans.SPANS, "spans in a request")
            try:
                if isinstance(span, BadSpan):
                    raise span
                rows.add(span)
            except BadSpan as bad:
                rejected, why = rejected + 1, why or str(bad)
        with self._lend() as connection, connection.transaction():
            outcomes.insert(connection, rows.outcomes)
            links.insert(connection, rows.links)
        return rejected, why

    @cached_property
    def _tables(self) -> tuple[Inserter, Inserter, bool]:
        """With whether an outcome's id has to be a UUID."""
        mapping = mapping_of(self._settings)
        with self._lend() as connection:
            outcomes, links = (catalog.find(connection, one, mapping) for one in (OUTCOMES, LINKS))
            if not (outcomes and links):
                raise CannotRun("Postgres has no table for outcomes or links. Run `lineage setup`.")
            types = outcomes.types["outcome_id"], links.types["source_id"], links.types["target_id"]
            return (
                Inserter(connection, outcomes, OUTCOME_COLUMNS),
                Inserter(connection, links, LINK_COLUMNS),
                "uuid" in types,
            )


def unpacked(body: bytes) -> bytes:
    """Stops at the limit, however far the body would expand."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
            data = file.read(spans.BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise Refused(400, "The body is not gzip, as Content-Encoding says.") from None
    require_within(len(data), spans.BODY_BYTES, "bytes for a body once it is unpacked")
    return data
