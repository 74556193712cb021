"""Takes a request's body apart, and has its spans stored."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import IO

import anyio

from pipeline.errors import CannotRun
from pipeline.postgres import catalog
from pipeline.postgres.connection import Connection
from pipeline.projections.configuration import mapping_of
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.settings import Settings
from pipeline.spans import decoded
from pipeline.spans.decoded import BadSpan, Refused, Span, require_within
from pipeline.spans.inserting import Inserter
from pipeline.spans.storing import Receipt, Storing
from pipeline.spans.translation import LINK_COLUMNS, OUTCOME_COLUMNS, Lineage

_GZIP, _PIECE = 16 + zlib.MAX_WBITS, 64 * 1024


class Receiver:
    def __init__(
        self, settings: Settings, lend: Callable[[], AbstractContextManager[Connection]]
    ) -> None:
        self._settings, self._lend = settings, lend
        self.turns = anyio.CapacityLimiter(2)  # which bounds memory

    def store(self, tenant: str, received: Iterator[Span | BadSpan]) -> Receipt:
        storing, uuids = self._tables
        rows = Lineage(tenant, content=self._settings.otlp_content, uuids=uuids)
        receipt = Receipt()
        for count, span in enumerate(received, 1):
            require_within(count, decoded.SPANS, "spans in a request")
            try:
                if isinstance(span, BadSpan):
                    raise span
                rows.add(span)
            except BadSpan as bad:
                receipt.rejected.append(str(bad))
        with self._lend() as connection:
            storing.store(connection, rows.spans, receipt)
        return receipt

    @cached_property
    def _tables(self) -> tuple[Storing, bool]:
        """With whether an outcome's id has to be a UUID."""
        mapping = mapping_of(self._settings)
        with self._lend() as connection:
            outcomes, links = (catalog.find(connection, one, mapping) for one in (OUTCOMES, LINKS))
            if not (outcomes and links):
                raise CannotRun("Postgres has no table for outcomes or links. Run `lineage setup`.")
            types = outcomes.types["outcome_id"], links.types["source_id"], links.types["target_id"]
            storing = Storing(
                Inserter(connection, outcomes, OUTCOME_COLUMNS, self._settings.results),
                Inserter(connection, links, LINK_COLUMNS, self._settings.results),
            )
            return storing, "uuid" in types


def unpacked(body: IO[bytes]) -> bytes:
    """Stops at the limits, however far the body would expand."""
    parts, size, members, member = [], 0, 1, zlib.decompressobj(_GZIP)
    not_gzip = Refused(400, "The body is not gzip, as Content-Encoding says.")
    for piece in iter(partial(body.read, _PIECE), b""):
        while piece:
            if member.eof:
                members, member = members + 1, zlib.decompressobj(_GZIP)
                require_within(members, decoded.GZIP_MEMBERS, "gzip members")
            try:
                parts.append(member.decompress(piece, decoded.BODY_BYTES + 1 - size))
            except zlib.error:
                raise not_gzip from None
            size, piece = size + len(parts[-1]), member.unused_data
            require_within(size, decoded.BODY_BYTES, "bytes for a body once it is unpacked")
    if not member.eof:
        raise not_gzip
    return b"".join(parts)
