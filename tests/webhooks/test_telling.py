"""One pipeline that watches, and subscribers that are well, broken or dead."""

import time
from contextlib import ExitStack
from datetime import UTC, datetime
from types import SimpleNamespace

import httpx
import pytest

from tests.support.cases import HOSTILE
from tests.support.receivers import receiving
from tests.support.rig import Rig, free_port
from tests.support.stories import tell
from tests.support.waiting import until

SETTINGS = """
settling_time = "1s"
waiting_time = "1h"

[[rules]]
name = "checked"
action = "pay"
requires = "check"
"""
NO, PAID = "check policy denied", "pay tool success"


@pytest.fixture(scope="module")
def watched(stack):
    with Rig(stack) as rig, ExitStack() as ends:
        every, acme, dead, moody = (ends.enter_context(receiving()) for _ in range(4))
        dead.open.clear()
        hooks = dead.setting("dead") + every.setting("every") + moody.setting("moody", '"moody"')
        rig.use(SETTINGS + hooks + acme.setting("acme", '["acme"]', 'events = "violation"'))
        rig.create_loose_tables()
        rig.setup()
        port = free_port()
        worker = rig.start_worker(LINEAGE_METRICS_PORT=port)
        yield SimpleNamespace(
            rig=rig, every=every, acme=acme, moody=moody, port=port, worker=worker
        )


def told(receiver, tenant):
    return [
        (type_, id_.partition("/")[2])
        for type_, id_ in receiver.told()
        if id_.startswith(f"{tenant}/")
    ]


def at_once(rig, *story, **more):
    rig.sql("BEGIN")
    tell(rig, *story, **more)
    rig.sql("COMMIT")


def settled(watched):
    """All that came before has been examined, has settled, and has been sent."""
    tenant = f"marker{time.monotonic_ns()}"
    watched.rig.wait()
    for round_ in range(2):  # the second is found after all that came before, in any partition
        at_once(watched.rig, f"{tenant}{round_}", PAID)
        until(lambda round_=round_: told(watched.every, f"{tenant}{round_}"))


def test_each_kind_of_finding_reaches_those_who_want_it_though_another_is_dead(watched):
    rig, began = watched.rig, time.time()
    for tenant in "acme", "globex":
        at_once(rig, tenant, f"{NO}, {PAID}", "check+pay", summary="swordfish")
    at_once(rig, "acme", "run agent failed 0 9, find tool error 1 2", "run>find", flow="g")
    at_once(rig, "acme", "hold agent denied, boss human pending", "hold^boss", flow="h")
    at_once(rig, "acme", "try tool error, try#2 tool ok", flow="i")
    rig.outcome(
        "acme/new", "acme", source_type="human", status="pending", created_at=datetime.now(UTC)
    )
    settled(watched)
    assert sorted(told(watched.every, "acme")) == [
        ("failure.found", "find"),
        ("violation.found", "pay"),
        ("waiting.found", "boss"),
    ]
    (message,) = until(watched.acme.accepted)
    assert message["text"] == (
        "Violation of `checked`: `pay succeeded, although the latest check among its causes denied "
        "it.` (tenant `acme`, flow `f`)"
    )
    assert message["data"]["path"] == ["acme/check", "acme/pay"]
    assert message["at"] >= began + 1
    assert "swordfish" not in str(watched.every.got) + watched.worker.log


def test_what_comes_later_still_withdraws_a_finding_and_may_raise_it_again(watched):
    rig = watched.rig
    at_once(rig, "late", f"{PAID}, find tool error, hold agent paused")
    until(lambda: len(told(watched.every, "late")) == 3)
    # In another flow, and behind an outcome that the link is the first to name.
    rig.link("late/note", "late/pay", tenant="late")
    settled(watched)
    assert len(told(watched.every, "late")) == 3  # in doubt is not shown to be wrong
    at_once(
        rig,
        "late",
        "check policy allowed, note step ok, boss human approved",
        "check+note hold^boss",
        flow="g",
    )
    at_once(rig, "late", "find#2 tool ok 100 101")
    until(lambda: len(told(watched.every, "late")) == 6)
    assert sorted(told(watched.every, "late")[3:]) == [
        ("failure.withdrawn", "find"),
        ("violation.withdrawn", "pay"),
        ("waiting.withdrawn", "hold"),
    ]
    rig.sql("UPDATE outcomes SET status = 'denied' WHERE outcome_id = 'late/check'")
    until(lambda: told(watched.every, "late")[6:] == [("violation.found", "pay")])
    about = [
        one for one in watched.every.accepted("violation") if one["data"]["tenant_id"] == "late"
    ]
    assert (len(about), len({one["data"]["finding"] for one in about})) == (3, 1)


def test_a_refused_message_is_sent_again_under_its_id_and_before_its_withdrawal(watched):
    rig, moody = watched.rig, watched.moody
    moody.status = 500
    at_once(rig, "moody", PAID)
    until(lambda: len(moody.got) > 1)
    at_once(rig, "moody", "check policy allowed", "check+pay")
    until(lambda: len(told(watched.every, "moody")) == 2)
    shown = rig.cli("webhooks", "--json")
    (backlog,) = (one for one in shown.json["webhooks"] if one["name"] == "moody")
    assert (shown.code, backlog["undelivered"], backlog["last_error"]) == (1, 2, "HTTP 500")
    moody.status = 200
    until(lambda: len(moody.accepted()) == 2)
    assert told(moody, "moody") == [("violation.found", "pay"), ("violation.withdrawn", "pay")]
    assert len({id_ for id_, *_ in moody.got}) == 2


def test_expiry_raises_nothing_and_erasure_takes_the_findings_and_their_messages(watched):
    rig = watched.rig
    at_once(rig, "old", f"check policy allowed, {PAID}", "check+pay")
    at_once(rig, "erased", PAID)
    settled(watched)
    rig.sql("DELETE FROM agent_lineage_links WHERE tenant_id = 'old'")
    rig.sql("UPDATE outcomes SET payload = '{}' WHERE tenant_id = 'old'")
    kept = """SELECT 1 FROM lineage.findings WHERE tenant_id = 'erased'
        UNION ALL SELECT 1 FROM lineage.outbox WHERE tenant_id = 'erased'"""
    assert len(rig.sql(kept)) == 2  # the dead receiver's
    settled(watched)
    rig.ok("forget", "--tenant", "erased", "--flow", "f", "--yes")
    settled(watched)
    assert (rig.sql(kept), told(watched.every, "old")) == ([], [])
    assert told(watched.every, "erased") == [("violation.found", "pay")]


def test_a_users_text_is_no_markup_in_a_chat(watched):
    names = [*HOSTILE, "<!channel> @here `x` [a](b)"]
    for name in names:
        watched.rig.outcome(name, "chat", correlation_id=name, source_id=name, status="error")

    def texts():
        return [
            one["text"] for one in watched.every.accepted() if one["data"]["tenant_id"] == "chat"
        ]

    until(lambda: len(texts()) == len(names))
    assert {"".join(text.split("`")[::2]) for text in texts()} == {
        "A flow failed at , with the status  (tenant , flow )"
    }
    assert not any(sign in "".join(texts()) for sign in "<>\n\x1b")


def test_the_violations_that_stand_are_a_metric(watched):
    settled(watched)
    counts = [len(watched.every.accepted(f"violation.{what}")) for what in ("found", "withdrawn")]
    erased = len(told(watched.every, "erased"))
    line = f'lineage_violations{{rule="checked"}} {counts[0] - counts[1] - erased}.0'
    until(lambda: line in httpx.get(f"http://127.0.0.1:{watched.port}").text)
