"""Takes one request's spans into Postgres, however they arrived."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cached_property

import psycopg

from pipeline.errors import CannotRun
from pipeline.postgres import catalog
from pipeline.postgres.connection import Connection
from pipeline.projections.configuration import mapping_of
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.settings import Settings
from pipeline.spans import decoded
from pipeline.spans.dataflow.keeping import tenant_key
from pipeline.spans.decoded import BadSpan, Span, require_within
from pipeline.spans.inserting import Inserter
from pipeline.spans.storing import Receipt, Storing, not_derived
from pipeline.spans.translation import LINK_COLUMNS, OUTCOME_COLUMNS, Lineage


class Intake:
    def __init__(
        self, settings: Settings, lend: Callable[[], AbstractContextManager[Connection]]
    ) -> None:
        self._settings, self._lend = settings, lend

    def store(self, tenant: str, received: Iterable[Span | BadSpan]) -> Receipt:
        storing, uuids = self._tables
        receipt, key = Receipt(), None
        with self._lend() as connection:
            try:
                key = tenant_key(connection, tenant)
            except psycopg.ProgrammingError as error:  # the spans are worth keeping all the same
                receipt.left_out.add(not_derived(error))
        content, policies = self._settings.otlp_content, self._settings.policies
        rows = Lineage(tenant, content=content, uuids=uuids, key=key or b"", policies=policies)
        for count, span in enumerate(received, 1):
            require_within(count, decoded.SPANS, "spans in a request")
            try:
                if isinstance(span, BadSpan):
                    raise span
                rows.add(span)
            except BadSpan as bad:
                receipt.rejected.append(str(bad))
        with self._lend() as connection:
            storing.store(connection, rows.settled(), receipt, derives=key is not None)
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
