import shlex
import shutil
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.asking import show_caveats
from pipeline.cli.output import FINDING, note, say
from pipeline.cli.trace import show_trace
from pipeline.cli.verify import show_digests

if TYPE_CHECKING:
    from pipeline.audit import Auditor
    from pipeline.settings import Settings


def demo(
    keep: Annotated[
        bool, typer.Option("--keep", help="Leave it all running, and print a link to the page.")
    ] = False,
) -> None:
    """Run the whole pipeline on this machine: record, trace, wipe, replay, compare."""
    from pipeline.local.demo import keep_serving, running
    from pipeline.local.stack import Stack
    from pipeline.telemetry.logs import configure_logs

    configure_logs("warning")
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that these stop the stack, as Ctrl-C does
        signal.signal(number, signal.default_int_handler)
    _heading("Starting Postgres, Kafka, Debezium and Neo4j")
    stack = Stack(progress=note, brief=not keep)
    with running(stack, keep=keep) as settings:
        _play(settings)
        link = keep_serving(stack, settings) if keep else None
    if link:
        _suggest(link)
    else:
        command = "lineage" if shutil.which("lineage") else Path(sys.executable).parent / "lineage"
        say(f"`{command} demo --keep` leaves it all running, for you to try.")
        say("Its data stays in the local stack until `lineage local down --erase`.")


def _play(settings: "Settings") -> None:
    from pipeline.admin.setup.setup import setup
    from pipeline.audit import Auditor
    from pipeline.graph import stored
    from pipeline.graph.connection import Graph
    from pipeline.local import story
    from pipeline.local.demo import catch_up
    from pipeline.postgres.connection import connect
    from pipeline.projections import TABLES
    from pipeline.reconcile.replay import replay
    from pipeline.reconcile.verify import verify
    from pipeline.record import Recorder
    from pipeline.spans.importing import import_files

    setup(settings)
    _heading("Recording what two tenants' agents did")
    with connect(settings) as postgres:
        story.register(postgres)
        say(f"Committed {story.tell(Recorder(postgres))} outcomes and their links to Postgres.")
    _heading("Importing the spans that the OpenAI Agents SDK sent for a refund")
    imported = import_files(settings, story.AGENTS_TENANT, [story.SPANS], lambda *_: None)
    say(f"Stored {imported.stored} spans, and kept none of their prompts or results.")
    catch_up(settings)

    _heading(f"Why did {story.TRACED} fail?")
    with Graph(settings) as graph:
        found = Auditor(settings, graph, story.TENANT).trace(story.TRACED)
        show_trace(found)
        show_caveats(found)
        _explain_refund(Auditor(settings, graph, story.AGENTS_TENANT))
        _heading("Comparing the graph with Postgres")
        before = verify(settings)
        show_digests(before)

        _heading("Wiping the graph, and resetting the offsets")
        if not replay(settings, "earliest", wipe=True).workers:
            left = sum(stored.count(graph, table.kinds) for table in TABLES.values())
            say(f"Nodes and edges left in the graph: {left}.")
    catch_up(settings)
    say("Replayed from Kafka:")
    after = verify(settings)
    show_digests(after)
    say()
    if before.tenants != after.tenants or not after.ok:
        say("The graph did NOT come back identical and equal to Postgres. Run `lineage verify`.")
        raise typer.Exit(FINDING)
    say("The graph came back identical, and it equals Postgres.")


def _explain_refund(auditor: "Auditor") -> None:
    from pipeline.audit import AuditRequest
    from pipeline.cli.answers import show

    _heading("Why did the agent pay that refund?")
    flow = auditor.flows().flows[0].correlation_id
    show(auditor.answer(AuditRequest(query_type="decision_explanation", correlation_id=flow)))


def _suggest(link: str) -> None:
    from pipeline.local import story

    _heading("The stack, a worker and the page are running. Open:")
    say(f"  {link}")
    _heading("Or try:")
    if not shutil.which("lineage"):
        say(f'  export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"')
    for command in (
        'eval "$(lineage local env)"',
        f"lineage trace {story.OTHER_TRACED} --tenant {story.OTHER_TENANT}",
        f"lineage audit decision-explanation --tenant {story.TENANT} --correlation-id refund",
        f"lineage audit escalation --tenant {story.TENANT}",
        "lineage check",
        "lineage status",
        "lineage verify",
        "lineage local down",
    ):
        say(f"  {command}")


def _heading(text: str) -> None:
    typer.secho(f"\n{text}", bold=True)
