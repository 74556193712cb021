"""What OTLP over HTTP and over gRPC share: taking turns, and the reply."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import anyio
from fastapi import HTTPException
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from pipeline.errors import PipelineError, TryLater
from pipeline.spans.decoded import BadSpan, Refused, Span
from pipeline.spans.intake import Intake
from pipeline.telemetry.logs import log


class Receiver:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._turns = anyio.CapacityLimiter(2)  # which bounds memory
        # A tenant queues for no more turns than there are, so that others wait for little.
        self._shares: dict[str, anyio.Semaphore] = defaultdict(lambda: anyio.Semaphore(2))

    async def receive(
        self, tenant: str, read: Callable[[], Iterable[Span | BadSpan]]
    ) -> ExportTraceServiceResponse:
        async with self._shares[tenant]:
            receipt = await anyio.to_thread.run_sync(
                lambda: self._intake.store(tenant, read()), limiter=self._turns
            )
        reply = ExportTraceServiceResponse()
        if said := " ".join([*receipt.rejected[:1], *sorted(receipt.left_out)]):
            # Many exporters ignore the reply.
            log.warning("spans were not stored whole", rejected=len(receipt.rejected), why=said)
            reply.partial_success.rejected_spans = len(receipt.rejected)
            reply.partial_success.error_message = said
        return reply


def refusal(error: PipelineError) -> Refused:
    log.warning("spans were not stored", why=str(error))
    status = 503 if isinstance(error, TryLater) else 500
    return Refused(status, "Nothing was stored. The server's log has the cause.")


def log_turned_away(error: HTTPException) -> None:
    """Exporters show only the status, and often to nobody."""
    log.warning("spans were turned away", status=error.status_code, why=error.detail)
