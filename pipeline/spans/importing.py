"""`lineage import`: stores the spans of saved files, as if they had been sent."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from pydantic import BaseModel, Field

from pipeline.errors import BadInput
from pipeline.postgres.connection import connect
from pipeline.settings import Settings
from pipeline.spans import files
from pipeline.spans.decoded import BadSpan, Refused, Span
from pipeline.spans.intake import Intake

_AT_ONCE, _CHARACTERS = 1_000, 32_000_000
_PROBLEMS_LISTED = 100


class Imported(BaseModel):
    stored: int = Field(0, description="Spans that are in Postgres now, also if they were before.")
    rejected: int = Field(0, description="Spans, and files or lines that could not be read.")
    flows: int = 0
    problems: list[str] = []


def import_files(
    settings: Settings, tenant: str, paths: Sequence[Path], progress: Callable[[str, int], None]
) -> Imported:
    done, problems, flows = Imported(), Counter[str](), set[str]()
    with connect(settings) as connection:
        intake = Intake(settings, lambda: nullcontext(connection))
        for path in paths:
            for batch in _batches(path):
                try:
                    receipt = intake.store(tenant, batch)
                    rejected, left_out = receipt.rejected, receipt.left_out
                    flows |= receipt.flows
                except Refused as error:
                    rejected, left_out = [str(error)] * len(batch), set()
                done.stored += len(batch) - len(rejected)
                done.rejected += len(rejected)
                problems.update(f"{path}: {why}" for why in rejected)
                problems |= Counter(left_out)
                progress("spans", len(batch))
    done.flows = len(flows)
    done.problems = [
        why + f" ({count:,} times)" * (count > 1)
        for why, count in [*problems.items()][:_PROBLEMS_LISTED]
    ]
    return done


def _batches(path: Path) -> Iterator[list[Span | BadSpan]]:
    batch: list[Span | BadSpan] = []
    size = count = 0
    try:
        for count, one in enumerate(files.read(path), 1):  # noqa: B007
            batch.append(one)
            if isinstance(one, Span):
                size += sum(len(v) for v in one.attributes.values() if isinstance(v, str))
            if len(batch) == _AT_ONCE or size > _CHARACTERS:
                yield batch
                batch, size = [], 0
        if not count:
            raise BadInput("It has no spans.")
    except BadInput as error:
        batch.append(BadSpan(str(error)))
    if batch:
        yield batch
