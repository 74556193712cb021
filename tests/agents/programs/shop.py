"""What the programs share: the shop's tools, and OpenTelemetry set up as anyone would.

A program takes scenarios as arguments. It sends their spans where OTEL_EXPORTER_OTLP_* says, and
saves each scenario's in the working folder.
"""

import json
import os
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

MODEL = {"base_url": os.environ["MODEL_URL"], "api_key": "none"}
BLIND = "CONTENT_OFF" in os.environ
SCENARIOS = sys.argv[1:]
RETURNS = "Returns are accepted for thirty days, and paid to the card that was used."

_saved = InMemorySpanExporter()
provider = TracerProvider(resource=Resource({"service.name": "shop", "service.version": "2.1"}))
provider.add_span_processor(SimpleSpanProcessor(_saved))
if "OTEL_EXPORTER_OTLP_ENDPOINT" in os.environ:
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_export_batch_size=7))
trace.set_tracer_provider(provider)
_now = {"scenario": "", "lookups": 0}


@contextmanager
def scenario(name):
    """Gives the customer's request, from which the model knows what to do."""
    _now.update(scenario=name, lookups=0)
    with suppress(Exception if name in ("fail", "guardrail") else ()):
        yield f"Please refund order 7731. My password is swordfish. [{name}]"
    provider.force_flush()
    Path(f"{name}.pb").write_bytes(encode_spans(_saved.get_finished_spans()).SerializeToString())
    _saved.clear()


def one_trace():
    return provider.get_tracer("shop").start_as_current_span("POST /refunds")


def order_lookup(order_id: str) -> str:
    """Find an order."""
    _now["lookups"] += 1
    if _now["scenario"] == "fail" or (_now["scenario"], _now["lookups"]) == ("retry", 1):
        raise ConnectionError("swordfish could not be reached")
    customer, amount = ("C-4711", 140) if order_id == "7731" else ("C-9020", 260)
    amount = 4000 if _now["scenario"] in ("denied", "bypass", "approval", "review") else amount
    return json.dumps({"order_id": order_id, "customer_id": customer, "amount": amount})


def policy_check(amount: float) -> str:
    """Say whether a refund of this size may be paid."""
    return "allowed" if amount <= 500 else "denied"


def issue_refund(order_id: str, customer_id: str) -> str:
    """Pay a refund."""
    return f"Paid {customer_id} for {order_id} from the swordfish account."


TOOLS = [order_lookup, policy_check, issue_refund]
