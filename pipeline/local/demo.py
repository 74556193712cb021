"""The demo's pipeline: on the local stack, and on nothing that the caller's settings name."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.errors import CannotRun
from pipeline.evidence.history import waiting
from pipeline.limits import within
from pipeline.local import ports, story
from pipeline.local.stack import Stack
from pipeline.postgres import tokens
from pipeline.postgres.connection import connect
from pipeline.settings import GivenSettings, Settings
from pipeline.settings.roles import Role
from pipeline.worker.run.supervisor import run

_CATCH_UP_SECONDS = 180


@contextmanager
def running(stack: Stack, *, keep: bool) -> Iterator[Settings]:
    """A stack that was up before stays up, as does one that `keep` asks for if all went well."""
    leave_up = stack.running()
    try:
        stack.up()
        yield settings_of(stack)
        leave_up = leave_up or keep
    finally:
        if not leave_up:
            stack.down()


def keep_serving(stack: Stack, settings: Settings) -> str:
    """Start a worker and the page, and return a link that signs in and opens a flow."""
    command = [sys.executable, "-m", "pipeline"]
    own = {"LINEAGE_NAME": settings.name}
    stack.spawn("worker", [*command, "run"], stack.home, **own)  # away from the caller's .env
    remembered = stack.home / "page.port"
    port = int(remembered.read_text()) if stack.spawned("page") else ports.choose(avoid=())
    remembered.write_text(str(port))
    stack.spawn(
        "page", [*command, "serve", "--port", str(port), "--metrics-port", "0"], stack.home, **own
    )
    within(_CATCH_UP_SECONDS, lambda: ports.is_listening(port) or not stack.spawned("page"))
    if not ports.is_listening(port):
        raise CannotRun(f"The page has not started. See {stack.home / 'logs' / 'page.log'}.")
    with connect(settings) as postgres:
        _, secret = tokens.create(postgres, settings.name, story.TENANT, Role.auditor, note="demo")
    return f"http://{ports.HOST}:{port}/#flow=refund&token={secret}"


def settings_of(stack: Stack) -> Settings:
    given = {name.lower().removeprefix("lineage_"): value for name, value in stack.env().items()}
    return GivenSettings(**given, name="lineage", metrics_port=0, kafka_options={})  # type: ignore[arg-type]


def catch_up(settings: Settings) -> None:
    if not run(settings, until_caught_up=True, timeout=_CATCH_UP_SECONDS):
        raise CannotRun("The demo stopped before its rows had reached the graph.")
    waiting.catch_up(settings)
