from typing import TYPE_CHECKING

import typer

from pipeline.cli import options
from pipeline.cli.output import COULD_NOT_RUN, FINDING, note, say, say_json, say_table
from pipeline.text import moment, plural

if TYPE_CHECKING:
    from pipeline.admin.status import Status


def status(as_json: options.Json = False) -> None:
    """Show lag, freshness, workers, dead letters, repairs, the connector and the slot."""
    from pipeline.admin.status import status

    found = status(options.settings())
    if as_json:
        say_json(found)
    else:
        _show(found)
    for message in found.unreachable:
        note(f"error: {message}")
    if found.unreachable or found.problems:
        raise typer.Exit(COULD_NOT_RUN if found.unreachable else FINDING)


def _self_check(found: "Status") -> str | None:
    check = found.self_check
    if check is None:
        return None if found.pending_repairs is None else "has not run"
    said = ["running" if check.running else "not running", f"{check.compared:,} keys compared"]
    said.append(f"{plural(check.differences, 'difference')} found")
    if check.last_difference_at:
        said[-1] += f" (the last at {moment(check.last_difference_at)})"
    if check.last_round_at:
        said.append(f"last whole round at {moment(check.last_round_at)}")
    return ", ".join(said)


def _show(found: "Status") -> None:
    from rich.filesize import decimal

    slot = "unknown"
    if found.slot:
        use = "in use" if found.slot.active else "not in use"
        retained = decimal(found.slot.retained_bytes or 0)
        slot = f"{found.slot.wal_status}, {use}, retains {retained} of WAL"
    workers = None if found.members is None else len(found.members) or "none; start `lineage run`"
    facts: dict[str, object] = {
        "pipeline": found.pipeline,
        "complete through": moment(found.complete_through),
        "workers": workers,
        "open dead letters": found.open_dead_letters,
        "pending repairs": found.pending_repairs,
        "self-check": _self_check(found),
    }
    if kept := found.history:
        said = [f"sealed through {moment(kept.sealed_through)}"]
        said += ["comparing the rows with it"] * bool(kept.survey and kept.sealing)
        facts["history"] = ", ".join(said + ["not being sealed"] * (not kept.sealing))
    if any(p.place for p in found.partitions):
        facts["Kafka read through"] = moment(found.read_through)
    else:
        facts |= {"connector": found.connector and found.connector.state.lower(), "slot": slot}
    for name, value in facts.items():
        say(f"{name:<18} {'unknown' if value is None else value}")
    if found.partitions:
        owners = {p: f"{m.id[-8:]} at {m.host}" for m in found.members or [] for p in m.partitions}
        say()
        say_table(
            ("partition", "checkpoint", "lag", "complete through", "worker"),
            [
                (
                    f"{p.partition} ({p.place})" if p.place else p.partition,
                    p.checkpoint,
                    p.lag,
                    moment(p.complete_through),
                    owners.get(p.partition),
                )
                for p in found.partitions
            ],
        )
    if found.partitions and all(
        p.checkpoint is None and p.lag is not None for p in found.partitions
    ):
        say()
        say("The graph has no checkpoint: it is new, or its data was lost. Workers fill it.")
    if found.repairs:
        say()
        say_table(
            ("repair of", "state", "because"),
            [(r.scope, "running" if r.running else "queued", r.reason) for r in found.repairs],
        )
    for problem in found.problems:
        say()
        say(f"problem: {problem}")
