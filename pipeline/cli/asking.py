"""What the commands that ask the auditor share."""

import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO, TypeVar, cast

import typer

from pipeline.cli import options
from pipeline.cli.output import FINDING, note, say, say_json
from pipeline.errors import CannotRun, NotFound

if TYPE_CHECKING:
    from pipeline.audit import Auditor, Options
    from pipeline.audit.contract import Honest

A = TypeVar("A", bound="Honest")


class Direction(StrEnum):
    upstream = "upstream"
    downstream = "downstream"
    both = "both"


class Format(StrEnum):
    text = "text"
    json = "json"
    csv = "csv"
    svg = "svg"
    mermaid = "mermaid"
    prov = "prov"


def _seconds(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter("it must be a number")
    return value


Towards = Annotated[Direction, typer.Option(help="Causes, effects, or both.")]
Depth = Annotated[int, typer.Option(min=0, max=10_000, help="How many links to follow.")]
AllFlows = Annotated[bool, typer.Option("--all-flows", help="Follow links into other flows too.")]
Wait = Annotated[
    float | None,
    typer.Option(
        min=0,
        callback=_seconds,
        metavar="SECONDS",
        help="First wait up to this long for all committed rows.",
    ),
]
As = Annotated[Format, typer.Option("--format", help="prov is W3C PROV-JSON.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="Write to this file, in the format of its suffix."),
]


@contextmanager
def absence_as_finding() -> Iterator[None]:
    try:
        yield
    except NotFound as missing:
        note(str(missing))
        raise typer.Exit(FINDING) from None


@contextmanager
def auditor(tenant: str) -> Iterator["Auditor"]:
    from pipeline.audit import Auditor
    from pipeline.graph.connection import Graph

    settings = options.settings()
    with absence_as_finding(), Graph(settings) as graph:
        yield Auditor(settings, graph, tenant)


def reach(direction: Direction, depth: int, all_flows: bool, wait: float | None) -> "Options":
    from pipeline.audit import Options

    return Options(direction=direction.value, depth=depth, all_flows=all_flows, wait=wait)


def deliver(
    answer: A,
    show: Callable[[A], None],
    format_: Format,
    as_json: bool,
    output: Path | None,
    strict: bool = False,
) -> None:
    from pipeline.audit.exports import exports_of
    from pipeline.telemetry.access import log_access

    exports = exports_of(type(answer))
    name = "json" if as_json else format_.value
    if output and name == "text":
        fitting = [n for n, e in exports.items() if output.name.lower().endswith(f".{e.suffix}")]
        if not fitting:
            suffixes = ", ".join(f".{export.suffix}" for export in exports.values())
            raise CannotRun(f"Give --format, or a file that ends in one of {suffixes}.")
        name = fitting[-1]
    if name == "text":
        show(answer)
        show_caveats(answer)
    elif name == "json" and not output:
        say_json(answer)
    else:
        write(exports[cast(Any, name)].write(answer), output)
        flow = getattr(answer, "correlation_id", None)
        log_access("export", answer.tenant_id, of=type(answer).__name__, flow=flow, format=name)
    if answer.is_finding(strict=strict):
        raise typer.Exit(FINDING)


def write(text: str, output: Path | None) -> None:
    if output is None:
        typer.echo(text, nl=False)
        return
    with writing(output) as file:
        file.write(text.encode())


@contextmanager
def writing(output: Path) -> Iterator[BinaryIO]:
    """An earlier file stays until the new one is whole. A pipe or a device has none."""
    try:
        is_file = output.is_file() or not output.exists()
        path = output.resolve() if is_file else output
        with TemporaryDirectory(prefix=".lineage-", dir=path.parent if is_file else None) as folder:
            new = Path(folder, "new")
            with new.open("w+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if is_file:
                if path.exists():
                    shutil.copymode(path, new)
                new.replace(path)
            else:
                with new.open("rb") as whole, path.open("wb") as device:
                    shutil.copyfileobj(whole, device)
    except OSError as error:
        raise CannotRun(f"{output} cannot be written: {error.strerror}.") from None
    note(f"Wrote {output}.")


def show_caveats(answer: "Honest") -> None:
    say()
    for line in answer.caveats():
        say(line)
    for letter in answer.dead_letters:
        say(f"  {letter.id}  {letter.table} {letter.key}: {letter.reason}")
