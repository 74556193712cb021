"""Makes one bundle for a period: its rows, the rules and their findings, and the log."""

import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import IO

import orjson
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline.audit import Auditor
from pipeline.audit.across.violations import Violations
from pipeline.errors import CannotRun, TryLater
from pipeline.evidence import report
from pipeline.evidence.archive import Packer, PeriodManifest
from pipeline.evidence.flow_rows import TABLES, file_of
from pipeline.evidence.history import waiting
from pipeline.evidence.history.disclosure import Dates, Disclosure
from pipeline.evidence.history.report import DAMAGE
from pipeline.evidence.history.verifying import Check, Examined
from pipeline.graph.connection import Graph
from pipeline.postgres.connection import Connection, connect
from pipeline.reconcile.verify import verify

CHECKPOINT, LOG = "checkpoint.txt", "log.jsonl"
_JUDGED_BY = {"rules", "policies", "parent_links"}


def make(
    check: Check, dates: Dates, key: Ed25519PrivateKey, file: IO[bytes], wait: float
) -> PeriodManifest:
    settings = check.settings
    with connect(settings) as postgres:
        waiting.require_on(settings, postgres)
    with tempfile.TemporaryFile() as violations:
        # These come first, so that the log has every row that they rest on.
        judged, count = _judge(check, dates, violations, wait)
        made: list[tuple[Packer, Disclosure]] = []

        def disclose(still: Connection, found: Examined) -> None:
            for one in islice(found.examination.findings(), 1):
                if one.kind in DAMAGE:
                    raise CannotRun(
                        f"{one.reason} Nothing was signed: see `lineage history verify`."
                    )
            check.progress("writing the bundle", 0)
            packer, shown = Packer(file), Disclosure(still, found, dates)
            packer.add(CHECKPOINT, [found.stored.checkpoint.note(key).encode()])
            packer.add(LOG, shown.log_lines())
            for table in TABLES:
                packer.add(file_of(table), shown.row_lines(table))
            made.append((packer, shown))

        with check.settled(disclose) as found:
            account = found.examination.account(found.stored.checkpoint)
        packer, shown = made[-1]
        violations.seek(0)
        packer.add("violations.jsonl", violations)

    manifest = PeriodManifest(
        tenant_id=check.tenant,
        **vars(dates),
        created_at=datetime.now(UTC),
        complete_through=judged.complete_through,
        rows=shown.rows,
        verdict=judged.verdict,
        violations=count,
        findings=account.finding_count,
        payloads_left_out=shown.payloads_left_out,
    )
    rules = settings.model_dump(mode="json", include=_JUDGED_BY) | {"statuses": settings.results}
    verdict = judged.model_dump_json(indent=2, exclude={"violations", "next_cursor"})
    packer.add("rules.json", [orjson.dumps(rules, option=orjson.OPT_INDENT_2)])
    packer.add("verdict.json", [verdict.encode()])
    packer.add("report.html", [report.of_period(manifest, judged, account).encode()])
    packer.seal(manifest, key)
    return manifest


def _judge(check: Check, dates: Dates, file: IO[bytes], wait: float) -> tuple[Violations, int]:
    """Writes all violations. Returns the first page, with every page's doubts, and how many."""
    first, count = None, 0
    for page in _pages(check, dates, wait):
        file.writelines(f"{one.model_dump_json()}\n".encode() for one in page.violations)
        count += len(page.violations)
        first = first or page
        first.doubts += [
            one for one in page.doubts if one.code not in {d.code for d in first.doubts}
        ]
    assert first
    first.truncated_by = [limit for limit in first.truncated_by if limit != "page"]
    compared = verify(check.settings, tenant=check.tenant, limit=1, progress=check.progress)
    if compared.counts.keys() - {"unprojectable"}:  # the answer lists their dead letters
        raise CannotRun(
            "The graph and Postgres differ, so nothing was signed. "
            f"Run `lineage verify --repair --tenant {check.tenant}`."
        )
    return first, count


def _pages(check: Check, dates: Dates, wait: float) -> Iterator[Violations]:
    with Graph(check.settings) as graph:
        auditor = Auditor(check.settings, graph, check.tenant)
        page = auditor.violations(**vars(dates), wait=wait)
        if not page.caught_up:
            raise TryLater("The graph did not catch up in time. See `lineage status`, or --wait.")
        yield page
        while page.next_cursor:
            check.progress("judging the period", len(page.violations))
            yield (page := auditor.violations(**vars(dates), cursor=page.next_cursor))
