"""CSV: an answer as one table, safe to open in a spreadsheet."""

import csv
import io
import json
import unicodedata
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from pipeline.audit.across.paging import Page
from pipeline.audit.contract import Answer, Honest
from pipeline.text import plain

_COLUMNS = (
    "kind",
    "id",
    "source",
    "relation",
    "target",
    "correlation_id",
    "workflow_id",
    "source_type",
    "source_id",
    "status",
    "result",
    "summary",
    "created_at",
    "ended_at",
    "findings",
    "tenant_id",
    "complete_through",
    "truncated_by",
    "verdict",
    "evidence",
    "properties",
)


def to_csv(answer: Answer) -> str:
    """A line for each outcome, link, dead letter and amendment, and then for each sentence."""
    said = answer.findings()
    lines: list[dict[str, Any]] = [
        dict(node)
        | {
            "kind": "placeholder" if node.placeholder else "outcome",
            "id": node.outcome_id,
            "findings": "; ".join(said.get(node.outcome_id, ())),
        }
        for node in answer.subgraph_nodes
    ]
    lines += [dict(edge) | {"kind": "link", "id": edge.link_id} for edge in answer.edges]
    lines += [
        dict(link) | {"kind": "link", "id": link.link_id, "findings": f"leaves the {link.leaves}"}
        for link in answer.crossings
    ]
    lines += [
        {"kind": "dead letter", "id": letter.key, "findings": letter.reason}
        for letter in answer.dead_letters
    ]
    lines += [
        {"kind": "amendment", "id": one.key, "created_at": one.at, "findings": one.reason}
        for one in answer.amendments or ()
    ]
    lines += [{"kind": "sentence", "findings": sentence} for sentence in answer.told()]
    return _table(answer, _COLUMNS, lines)


def page_to_csv(page: Page) -> str:
    """Without items it has one line all the same, which says how far that can be trusted."""
    verdict = ["verdict"] * hasattr(page, "verdict")
    trust = "tenant_id", "complete_through", "truncated_by", "dead_letters", "next_cursor"
    about = {"dead_letters": len(page.dead_letters), "next_cursor": page.next_cursor}
    lines = [line | about for line in [*page.lines()] or [{}]]
    return _table(page, (*page.columns, *verdict, *trust), lines)


def _table(answer: Honest, columns: Sequence[str], lines: list[dict[str, Any]]) -> str:
    everywhere = {
        "tenant_id": answer.tenant_id,
        "complete_through": answer.complete_through or "unknown",
        "truncated_by": " ".join(answer.truncated_by),
        "verdict": getattr(answer, "verdict", None),
    }
    out = io.StringIO()
    out.write("\ufeff")  # or Excel reads it in a local code page
    writer = csv.writer(out, quoting=csv.QUOTE_ALL)
    writer.writerow(columns)
    for line in lines:
        line = everywhere | line
        writer.writerow(_cell(line.get(name)) for name in columns)
    return out.getvalue()


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False) if value else None
    text = "" if value is None else plain(value)
    formula = unicodedata.normalize("NFKC", text).lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if formula else text
