"""A caller's own Cypher. It sees every tenant, so it is off unless the operator allows it."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from neo4j import Transaction
from neo4j.exceptions import ClientError
from neo4j.graph import Node, Path, Relationship

from pipeline.errors import BadInput, Forbidden
from pipeline.graph.connection import Graph
from pipeline.settings import Settings
from pipeline.text import clip, plain

TOOL = "graph_query"
REPLY_CHARACTERS = 200_000

_NOT_CODE = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|//[^\r\n]*|/\*.*?\*/""", re.DOTALL
)
_NAMESPACED_CALL = re.compile(r"([\w$]*)\s*(?:\.\s*[\w$]+\s*)+\(")
# A plugin's function can read files or run Cypher, and no plan shows it.
_BUILT_IN = {
    "date",
    "datetime",
    "duration",
    "localdatetime",
    "localtime",
    "point",
    "time",
    "vector",
}
_USE = re.compile(r"(?i)(?<![\w.$:])use\b(?!\s*[:.])")
_REACHES_OUT = re.compile(r"LoadCSV|Procedure|Show|Terminate|Administration|Transaction")
_HIDDEN = ("embedding", "task_embedding", "_words", "_scope", "_about", "_owner")


def query(
    settings: Settings, graph: Graph, cypher: str, parameters: Mapping[str, Any], limit: int
) -> list[dict[str, Any]]:
    """At most `limit` rows, from a READ transaction with the time limit of every query."""
    if TOOL not in settings.mcp_tool_policy:
        raise Forbidden(
            "cypher: raw Cypher cannot be held to a tenant, so it is refused unless "
            f"LINEAGE_MCP_TOOL_POLICY names {TOOL}."
        )
    rows, cut = guarded(graph, cypher, parameters, settings.query_timeout, limit)
    if cut:
        raise BadInput(f"cypher: the result is over {REPLY_CHARACTERS:,} characters.")
    return rows


def guarded(
    graph: Graph,
    cypher: str,
    parameters: Mapping[str, Any],
    timeout: float,
    limit: int | None = None,
) -> tuple[list[dict[str, Any]], bool]:
    """The rows, and whether they were cut at REPLY_CHARACTERS. The caller checks the policy."""
    _check_text(cypher)
    _check_numbers(parameters)
    with graph.reading(timeout) as tx:
        try:
            _check_plan(tx, cypher, parameters)
            fetched = _fetch(tx, cypher, parameters, limit)
            tx.rollback()  # a commit would wait for the rows that nobody asked for
        except ClientError as error:
            if re.search(r"TimedOut|Security\.Unauth|DatabaseNotFound", error.code or ""):
                raise
            said = (error.message or "").partition("\n")[0]
            raise BadInput(f"cypher: {plain(clip(said, 300))}") from None
    return fetched


def _check_text(cypher: str) -> None:
    # Neo4j reads these escapes before anything else, so they could hide a quote.
    if "\\u" in cypher.lower():
        raise BadInput("cypher: must not hold \\u escapes. Pass such text in params.")
    code = _NOT_CODE.sub(lambda found: " q " if found[0][0] == "`" else " ", cypher)
    if _USE.search(code):
        raise BadInput("cypher: must not have a USE clause.")
    quoted_call = re.search(r"\bq \s*\(", code) and re.search(r"`[^`]*\.[^`]*`", cypher)
    if quoted_call or any(name.lower() not in _BUILT_IN for name in _NAMESPACED_CALL.findall(code)):
        raise BadInput("cypher: may call no procedure, and only Cypher's own functions.")


def _check_numbers(value: object) -> None:
    """The driver fails halfway through a message on these, which spoils its connection."""
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise BadInput("params: an integer must fit into 64 bits.")
    if isinstance(value, Mapping | list):
        for inner in value.values() if isinstance(value, Mapping) else value:
            _check_numbers(inner)


def _check_plan(tx: Transaction, cypher: str, parameters: Mapping[str, Any]) -> None:
    # PROFILE would win over EXPLAIN in some versions, and run it.
    if re.match(r"(?is)\s*(cypher\b.*?)?\b(profile|explain)\b", _NOT_CODE.sub(" ", cypher)):
        raise BadInput("cypher: must not ask for a plan.")
    summary = tx.run(f"EXPLAIN {cypher}", dict(parameters)).consume()
    if summary.query_type != "r" or summary.plan is None:
        raise BadInput("cypher: must only read.")
    operators = [summary.plan]
    for operator in operators:
        if _REACHES_OUT.search(operator["operatorType"]):
            raise BadInput("cypher: may read only the graph: no LOAD CSV, procedure or SHOW.")
        operators += operator.get("children", ())


def _fetch(
    tx: Transaction, cypher: str, parameters: Mapping[str, Any], limit: int | None
) -> tuple[list[dict[str, Any]], bool]:
    rows: list[dict[str, Any]] = []
    size = 0
    for record in tx.run(cypher, dict(parameters)):
        rows.append(_as_json(dict(record)))
        size += len(json.dumps(rows[-1], ensure_ascii=False))
        if size > REPLY_CHARACTERS:
            return rows[:-1], True
        if len(rows) == limit:
            break
    return rows, False


def _as_json(value: Any) -> Any:
    if isinstance(value, Node | Relationship):
        return {name: _as_json(one) for name, one in value.items() if name not in _HIDDEN}
    if isinstance(value, dict):
        return {name: _as_json(one) for name, one in value.items()}
    if hasattr(value, "iso_format"):
        return value.iso_format()
    if isinstance(value, list | tuple | Path):
        return [_as_json(one) for one in (value.nodes if isinstance(value, Path) else value)]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
