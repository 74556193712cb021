"""The questions about many flows, asked in Python."""

import json
from contextlib import contextmanager
from pathlib import Path

import jsonschema

from pipeline.audit import Auditor
from pipeline.graph.connection import Graph
from pipeline.settings.rules import Rule

_SCHEMAS = Path(__file__).parents[2] / "schemas" / "audit"


@contextmanager
def auditors(rig):
    """Gives a function of a tenant, and of rules or other settings."""
    with Graph(rig.settings) as graph:

        def auditor(tenant, *rules, **settings):
            if rules:
                settings["rules"] = [Rule(**{"name": "rule"} | rule) for rule in rules]
            return Auditor(rig.settings.model_copy(update=settings), graph, tenant)

        yield auditor


def every_page(ask, limit, **asked):
    found, cursor = [], None
    while True:
        page = ask(limit=limit, cursor=cursor, **asked)
        items = getattr(page, page.listed)
        assert len(items) == limit if page.next_cursor else len(items) <= limit
        assert page.truncated == bool(page.next_cursor)
        found += items
        if not (cursor := page.next_cursor):
            return found


def valid(name, answer):
    jsonschema.validate(answer, json.loads((_SCHEMAS / f"{name}.json").read_text()))
    return answer
