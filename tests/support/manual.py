"""The manual, as data."""

import re
from pathlib import Path

import typer

from pipeline.cli import app

ROOT = Path(__file__).parents[2]
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *DOCS]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", re.sub(r"(?s)```.*?```", "", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def examples(page, language):
    return re.findall(f"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


def commands(command=None, words=()):
    """Every command and group of `lineage`, by the words that lead to it."""
    command = command or typer.main.get_command(app)
    found = {words: command}
    for name in command.list_commands(None) if hasattr(command, "commands") else ():
        found |= commands(command.get_command(None, name), (*words, name))
    return found
