"""The rights that docs/security.md says each command needs."""

import re
from dataclasses import dataclass
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "security.md").read_text()


@dataclass(frozen=True)
class Rights:
    sql: list[str]  # for the role r
    changes: list[str]
    dead_letters: list[str]
    group: list[str]


def _table(header):
    lines = PAGE[PAGE.index(f"\n| {header} |") :].strip().partition("\n\n")[0].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


def rights():
    """By a name for each row: its first command, such as dlq_show, or `connector`."""
    sql = {right: re.findall("`(.*?)`", cell) for right, cell in _table("Right | SQL")}
    found = {}
    for commands, *cells in _table("Command | Postgres"):
        postgres, *kafka = (re.findall(r"\w+", cell) for cell in cells[:4])
        name = commands.partition(",")[0].strip("`").removeprefix("The ").replace(" ", "_")
        found[name] = Rights([line for right in postgres for line in sql[right]], *kafka)
    return found


def rights_for(name):
    """The SQL of one right, for the role r."""
    return re.findall("`(GRANT.*?)`", dict(_table("Right | SQL"))[name])
