from datetime import UTC, datetime
from typing import Annotated
from uuid import uuid4

import typer

from pipeline.cli import options
from pipeline.cli.output import FINDING, say, say_json, say_table
from pipeline.text import moment


def webhooks(
    test: Annotated[bool, typer.Option("--test", help="Send each a test message now.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show what each webhook has yet to accept. Exits 1 if one refuses."""
    from pipeline.postgres.connection import connect
    from pipeline.webhooks import messages, outbox
    from pipeline.webhooks.sending import Receiver

    settings = options.settings()
    with connect(settings) as postgres:
        stored = outbox.backlogs(postgres, settings.name)
    found = {hook.name: stored.get(hook.name, outbox.Backlog()) for hook in settings.webhooks}
    for hook in settings.webhooks if test else ():
        body = messages.body("test", datetime.now(UTC), "A test of lineage-pipeline's webhook.", {})
        refusal = Receiver(hook).send(f"test-{uuid4().hex}", body)
        found[hook.name].last_error = refusal.why if refusal else None
    if as_json:
        say_json({"webhooks": [{"name": name} | dict(one) for name, one in found.items()]})
    elif found:
        fine = "accepted the test" if test else None
        say_table(
            ("webhook", "undelivered", "oldest", "last answer"),
            [
                (name, one.undelivered, one.oldest and moment(one.oldest), one.last_error or fine)
                for name, one in found.items()
            ],
        )
    else:
        say("There are none. Add [[webhooks]] to lineage.toml.")
    if any(one.last_error for one in found.values()) or (test and not found):
        raise typer.Exit(FINDING)
