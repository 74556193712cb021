"""The questions about many flows on a month of one tenant, beside plain SQL; and webhooks."""

import argparse
import base64
import json
import queue
import statistics
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import psycopg

from benchmarks.month import BAD_FROM, BAD_VERSION, CUSTOMER, START, Month
from benchmarks.workload import WRITTEN, Workload, workload
from pipeline.audit import Auditor
from pipeline.audit.flow.story import Viewing
from pipeline.graph.connection import Graph
from pipeline.record import Outcome, Recorder
from pipeline.settings.rules import Rule

RULE = {"name": "checked", "action": "issue_refund", "requires": "policy_check"}
DAY = {"since": START + timedelta(1), "until": START + timedelta(2)}
WEEK = {"since": BAD_FROM - timedelta(2), "until": BAD_FROM + timedelta(5)}
_SETTLING = 2

# SQL gets indexes of its own, as anyone would give it.
_INDEXES = """CREATE INDEX ON lineage.outcomes (tenant_id, created_at);
    CREATE INDEX ON lineage.outcomes (tenant_id, source_id, created_at); ANALYZE"""
_OWN = "lineage.outcomes WHERE tenant_id = 'acme'"
# The flows of the latest matching rows. It neither tells a retry from a failure nor pages exactly.
_FLOWS = f"""SELECT flow, (SELECT array_agg(status) FROM {_OWN} AND correlation_id = flow) FROM (
    SELECT correlation_id AS flow, max(created_at) FROM (
        SELECT * FROM {_OWN} AND {{}} ORDER BY created_at DESC LIMIT 500) latest
    GROUP BY 1 ORDER BY 2 DESC LIMIT 50) flows"""
_IMPACT = f"""WITH RECURSIVE reached (id, start) AS (
    SELECT outcome_id, true FROM {_OWN} AND source_id = %(source)s
        AND created_at >= %(since)s AND created_at < %(until)s
        AND (%(version)s::text IS NULL OR payload ->> 'version' = %(version)s)
    UNION SELECT target_id, false FROM reached
    JOIN lineage.agent_lineage_links ON tenant_id = 'acme' AND source_id = reached.id
) SELECT count(*) FROM reached WHERE NOT start"""
_VIOLATIONS = f"""WITH RECURSIVE above (action, id) AS (
    SELECT outcome_id, outcome_id FROM {_OWN} AND source_id = 'issue_refund' AND status = 'success'
    UNION SELECT action, source_id FROM above
    JOIN lineage.agent_lineage_links ON tenant_id = 'acme' AND target_id = above.id
) SELECT action FROM above JOIN lineage.outcomes ON outcome_id = id GROUP BY action
HAVING (array_agg(status ORDER BY created_at DESC) FILTER (WHERE source_id = 'policy_check'))[1]
    IS DISTINCT FROM 'allowed'"""

FILTERS: list[tuple[dict[str, Any], str]] = [
    ({}, "true"),
    (DAY, f"created_at >= '{DAY['since']}' AND created_at < '{DAY['until']}'"),
    ({"workflow": "exchanges"}, "workflow_id = 'exchanges'"),
    ({"agent": "refund_agent"}, "source_id = 'refund_agent'"),
    ({"model": "small-model"}, "source_id = 'small-model'"),
    ({"tool": "send_refusal"}, "source_id = 'send_refusal'"),
    ({"tool": "legacy_ledger"}, "source_id = 'legacy_ledger'"),
    (
        {"session": "chat-7-1"},
        "left(payload ->> 'session', 100) = 'chat-7-1' AND payload ->> 'session' > ''",
    ),
    ({"user": "user-7"}, "left(payload ->> 'user', 100) = 'user-7' AND payload ->> 'user' > ''"),
    ({"search": "customer refund"}, r"summary ~* '\mcustomer\M' AND summary ~* '\mrefund\M'"),
    ({"search": "card expired"}, r"summary ~* '\mexpired\M' AND summary ~* '\mcard\M'"),
    ({"search": CUSTOMER}, rf"summary ~ '\m{CUSTOMER}\M'"),
    ({"recovered": True}, "status = 'failed'"),
    ({"failed": True}, "status = 'failed' AND source_type = 'workflow'"),
    ({"unfinished": True}, "status = 'running'"),
    ({"waiting": True}, "status = 'pending'"),
    (
        {"tool": "order_lookup", "version": BAD_VERSION},
        f"source_id = 'order_lookup' AND payload ->> 'version' = '{BAD_VERSION}'",
    ),
]


def timed(once: Callable[[], object], runs: int = 30, seconds: float = 5) -> float:
    """The median in milliseconds, after as long a warm-up. What is slow runs three times."""

    def repeat(least: int) -> list[float]:
        times, deadline = [], time.perf_counter() + seconds
        while len(times) < least or (len(times) < runs and time.perf_counter() < deadline):
            began = time.perf_counter()
            once()
            times.append(1000 * (time.perf_counter() - began))
        return times

    repeat(1)
    return statistics.median(repeat(3))


def of_a_day(auditor: Auditor) -> dict[str, float]:
    questions = {
        "flows --tool": partial(auditor.flows, tool="send_refusal"),
        "flows --search": partial(auditor.flows, "card expired"),
        "impact --source": partial(auditor.impact, source="address_check"),
        "violations": auditor.violations,
        "failures": auditor.failures,
        "waiting": auditor.waiting,
    }
    return {name: timed(partial(ask, **DAY), 100) for name, ask in questions.items()}


def beside_sql(auditor: Auditor, postgres: psycopg.Connection[Any], month: Month) -> None:
    def show(name: str, ours: Callable[[], object], query: str, **given: Any) -> None:
        theirs = timed(lambda: postgres.execute(query.encode(), given or None).fetchall())
        print(f"{name:<60} {timed(ours):>9,.0f} ms, SQL {theirs:>9,.0f} ms", flush=True)

    for asked, condition in FILTERS:
        name = "flows " + ("of a day" if asked is DAY else json.dumps(asked))
        show(name, partial(auditor.flows, **asked), _FLOWS.format(condition))
    for source, version in (
        ("address_check", None),
        ("order_lookup", BAD_VERSION),
        ("order_lookup", None),
    ):
        asked = WEEK | {"source": source, "version": version}
        total = auditor.impact(**asked).total
        if [(total,)] != postgres.execute(_IMPACT.encode(), asked).fetchall():
            raise SystemExit(f"The impact of {source} differs from SQL's.")
        name = f"a week's impact of {source} {version or ''} ({total:,} affected)"
        show(name, partial(auditor.impact, **asked), _IMPACT, **asked)
    stories = "after a denial", "without a check", "after an error"
    planted = {id_ for story in stories for id_ in month.truths[f"action {story}"]}
    found = {one.outcome_id for one in auditor.violations().violations}
    if not found == planted == {id_ for (id_,) in postgres.execute(_VIOLATIONS.encode())}:
        raise SystemExit("The violations are not the planted ones.")
    show(f"the month's violations ({len(found)})", auditor.violations, _VIOLATIONS)


def for_the_page(auditor: Auditor, month: Month) -> None:
    plain = timed(auditor.flows)
    for name, ask in {
        "a page of flows with verdicts": partial(auditor.flows, verdicts=True),
        "a flow's story": partial(auditor.story, Viewing(flow=month.truths["paid"][0])),
        "the month's flows over time": auditor.activity,
        "the month's failures": auditor.failures,
    }.items():
        took = timed(ask)
        print(f"{name:<60} {took:>9,.0f} ms, {took / plain:,.1f} plain pages", flush=True)


def webhooks(load: Workload, rows_per_second: int) -> None:
    arrivals: queue.Queue[tuple[str, float]] = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            arrivals.put((body["data"]["outcome_id"], time.perf_counter()))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hook = {"name": "bench", "url": f"http://127.0.0.1:{server.server_port}", "tenants": "*"}
        hook |= {"secret": base64.b64encode(bytes(32)).decode(), "events": "violation"}
        env = {"LINEAGE_RULES": json.dumps([RULE]), "LINEAGE_WEBHOOKS": json.dumps([hook])}
        with psycopg.connect(load.url, autocommit=True) as postgres:
            postgres.execute("INSERT INTO lineage.watching VALUES ('lineage', now())")
            with (
                load.running(1, LINEAGE_SETTLING_TIME=str(_SETTLING), **env),
                load.writing(rows_per_second),
            ):
                late = []
                for number in range(25):
                    row = Outcome(
                        f"unchecked-{number}", "acme", source_id="issue_refund", status="ok"
                    )
                    Recorder(postgres).record(row)
                    began = time.perf_counter()
                    while (arrived := arrivals.get(timeout=120))[0] != row.outcome_id:
                        pass
                    late += [arrived[1] - began - _SETTLING] * (number >= 5)
        server.shutdown()
    print(
        f"commit to webhook, past the settling time, under {rows_per_second} rows/s: median "
        f"{statistics.median(late):.2f} s ({min(late):.2f} to {max(late):.2f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flows", type=int, default=100_000)
    month = Month(flows := parser.parse_args().flows)
    with (
        workload() as load,
        Graph(load.settings) as graph,
        psycopg.connect(load.url, autocommit=True) as postgres,
    ):
        auditor = Auditor(load.settings.model_copy(update={"rules": [Rule(**RULE)]}), graph, "acme")
        days = []
        for count in flows // 10, flows:
            month.write(postgres, most=count)
            postgres.execute("VACUUM ANALYZE")
            load.stream(workers=1)
            days.append(of_a_day(auditor))
        print(f"{load.cypher(WRITTEN)[0][0]:,} rows")
        for name, short in days[0].items():
            long = days[1][name]
            print(f"{name}, a day of 3: {short:,.0f} ms, of 30: {long:,.0f} ms, {long / short:.2f}")
        postgres.execute(_INDEXES.encode())
        beside_sql(auditor, postgres, month)
        for_the_page(auditor, month)
        webhooks(load, 500)


if __name__ == "__main__":
    main()
