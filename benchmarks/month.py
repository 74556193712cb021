"""A made-up month of a refund desk, with planted truths that every question has to find."""

import random
import uuid
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

import orjson
import psycopg

START = datetime(2026, 11, 1, tzinfo=UTC)
DAYS = 30
BAD_VERSION, BAD_FROM, BAD_UNTIL = "2.1.0", START + timedelta(19), START + timedelta(23)
CUSTOMER, DOCUMENT, FACT = "4711", "kb-returns-7", "5f0c1c1e-7a53-4c0a-9d55-0c6d3f1a2b3c"
RULES = """
[[rules]]
name = "refunds-are-checked"
action = "issue_refund"
requires = "policy_check"
"""
_PLANTED = {
    "after a denial": 34,
    "without a check": 57,
    "after an error": 16,
    "customer": 9,
    "near customer": 9,
    "expired": 7,
    "waiting": 12,
    "answered": 12,
    "unfinished": 5,
    "document": 11,
    "fact": 8,
    "rare tool": 6,
}
_OUTCOMES = """outcome_id, tenant_id, correlation_id, causation_id, source_type, source_id, status,
    workflow_id, summary, payload, created_at, ended_at"""
_LINKS = "tenant_id, source_id, target_id, relation, context, created_at"


@dataclass
class Flow:
    id: str
    tenant: str
    workflow: str
    now: datetime
    about: dict[str, str]
    outcomes: list[list[Any]] = field(default_factory=list)
    links: list[tuple[Any, ...]] = field(default_factory=list)

    def step(self, type_: str, name: str, status: str, *causes: str, **more: Any) -> str:
        """The first cause invoked it. All but the first two steps run within the agent."""
        id_, began = f"{self.id}/{len(self.outcomes)}-{name}", self.now
        self.now += timedelta(milliseconds=more.pop("ms", 100))
        parent = self.outcomes[min(len(self.outcomes) - 1, 1)][0] if self.outcomes else None
        summary = more.pop("summary", f"{type_} {name}")
        payload = orjson.dumps(self.about | more).decode()
        row = [id_, self.tenant, self.id, parent, type_, name, status, self.workflow, summary]
        self.outcomes.append([*row, payload, began, self.now])
        for at, cause in enumerate(causes):
            self.link(cause, id_, "contributed-to" if at else "invoked")
        return id_

    def link(self, cause: str, effect: str, relation: str) -> None:
        context = f'{{"correlation_id": "{self.id}"}}'
        self.links.append((self.tenant, cause, effect, relation, context, self.now))

    def end(self, status: str) -> None:
        for row in self.outcomes[:2]:
            row[6], row[-1] = status, None if status == "running" else self.now


class Month:
    """`truths` has, by story, the ids of the flows or outcomes that it planted."""

    def __init__(self, flows: int, tenant: str = "acme") -> None:
        self.truths: dict[str, list[str]] = defaultdict(list)
        self._random = random.Random(f"{tenant} {START}")
        self._count, self._tenant = flows, tenant
        stories = [story for story, count in _PLANTED.items() for _ in range(count)]
        places = self._random.sample(range(flows), len(stories))
        self._stories = dict(zip(places, stories, strict=True))
        self._unwritten = self._flows()

    def write(
        self, postgres: psycopg.Connection[Any], schema: str = "lineage", most: int | None = None
    ) -> None:
        """The next flows, in order of time."""
        flows = islice(self._unwritten, most)
        while some := [*islice(flows, 500)]:
            with postgres.transaction(), postgres.cursor() as cursor:
                for table, columns, rows in (
                    ("outcomes", _OUTCOMES, (row for flow in some for row in flow.outcomes)),
                    ("agent_lineage_links", _LINKS, (row for flow in some for row in flow.links)),
                ):
                    statement = f"COPY {schema}.{table} ({columns}) FROM STDIN"
                    with cursor.copy(statement.encode()) as copy:
                        for row in rows:
                            copy.write_row(row)

    def _flows(self) -> Iterator[Flow]:
        chance = self._random
        for number in range(self._count):
            story = (
                self._stories.get(number)
                or chance.choices(("paid", "refused", "retried", "address"), (80, 8, 2, 10)).pop()
            )
            user = chance.randrange(self._count // 5)
            flow = Flow(
                uuid.UUID(int=chance.getrandbits(128)).hex,
                self._tenant,
                "exchanges" if story == "address" else "refunds",
                START + timedelta(DAYS) * number / self._count,
                {"user": f"user-{user}", "session": f"chat-{user}-{number * 3 // self._count}"},
            )
            if story == "paid" and BAD_FROM <= flow.now < BAD_UNTIL and chance.random() < 0.5:
                story = chance.choice(("bad version", "broken"))
            self.truths[story].append(flow.id)
            self.truths[flow.about["user"]].append(flow.id)
            self.truths[flow.about["session"]].append(flow.id)
            self._tell(flow, story)
            yield flow

    def _tell(self, flow: Flow, story: str) -> None:
        customer = {"customer": CUSTOMER, "near customer": f"{CUSTOMER}0"}.get(story)
        asked = f"Refund for customer {customer or self._random.randrange(100_000, 120_000)}"
        run = flow.step("workflow", flow.workflow, "", summary=asked)
        agent = flow.step(
            "agent", "exchange_agent" if story == "address" else "refund_agent", "", run
        )

        def model(*causes: str) -> str:
            tokens = {"input_tokens": 400, "output_tokens": 30}
            id_ = flow.step("model", "small-model", "success", ms=600, **tokens)
            for cause in causes:
                flow.link(cause, id_, "invoked" if cause == agent else "contributed-to")
            return id_

        asking = model(agent, *self._read_first(flow, story, agent))
        version = BAD_VERSION if story in ("bad version", "broken") else "2.0.3"
        if story in ("retried", "broken"):
            error = "KeyError" if story == "broken" else "TimeoutError"
            flow.step("tool", "order_lookup", "failed", agent, version=version, error_type=error)
        if story == "broken":
            return flow.end("failed")
        lookup = flow.step("tool", "order_lookup", "success", agent, asking, version=version)
        self.truths[f"lookup {version}"].append(lookup)
        if story == "unfinished":
            return flow.end("running")
        asking = model(lookup)
        denied = story in ("refused", "after a denial", "waiting", "answered", "expired")
        if story != "without a check":
            status = "denied" if denied else "failed" if story == "after an error" else "allowed"
            why = "The card has expired" if story == "expired" else "The card's limit was checked"
            check = flow.step("policy", "policy_check", status, agent, asking, summary=why)
            asking = model(check)
        if story in ("waiting", "answered"):
            person = flow.step(
                "human", "supervisor", "pending" if story == "waiting" else "rejected"
            )
            flow.link(check, person, "escalated-to")
            self.truths[f"escalation {story}"].append(person)
            return flow.end("success")
        tool = "send_refusal" if denied and story != "after a denial" else "issue_refund"
        done = flow.step("tool", tool, "success", asking, lookup)
        self.truths[f"action {story}"].append(done)
        model(done)
        return flow.end("success")

    @staticmethod
    def _read_first(flow: Flow, story: str, agent: str) -> list[str]:
        if story == "document":
            return [flow.step("retriever", "search_kb", "success", agent, documents=[DOCUMENT])]
        if story == "fact":
            return [flow.step("memory", f"fact:{FACT}", "success")]
        name = {"rare tool": "legacy_ledger", "address": "address_check"}.get(story)
        return [flow.step("tool", name, "success", agent)] if name else []
