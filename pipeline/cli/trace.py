from collections import defaultdict
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import asking, options
from pipeline.cli.asking import Direction, Format
from pipeline.cli.output import say
from pipeline.text import clip, plain, plural

if TYPE_CHECKING:
    from pipeline.audit.contract import Node
    from pipeline.audit.flow.trace import Trace

_SUMMARY_CHARACTERS = 100
# Past this depth the tree stops moving right, or a long chain would fill the screen with blanks.
_INDENT_LEVELS = 40


def trace(
    outcome_id: Annotated[
        str, typer.Argument(metavar="ID", callback=options.identifier, help="The outcome.")
    ],
    tenant: options.Tenant,
    direction: asking.Towards = Direction.upstream,
    depth: asking.Depth = 20,
    all_flows: asking.AllFlows = False,
    wait: asking.Wait = None,
    format_: asking.As = Format.text,
    output: asking.Output = None,
    as_json: options.Json = False,
) -> None:
    """Show everything that led to an outcome, or followed from it."""
    with asking.auditor(tenant) as auditor:
        found = auditor.trace(outcome_id, asking.reach(direction, depth, all_flows, wait))
    asking.deliver(found, show_trace, format_, as_json, output)


def show_trace(found: "Trace") -> None:
    if found.entity_id is None:
        caused = {edge.target for edge in found.edges}
        ids = [node.outcome_id for node in found.subgraph_nodes]
        _show_tree(found, sorted(ids, key=caused.__contains__), upstream=False)
    else:
        for upstream in (True, False):
            if found.direction != ("downstream" if upstream else "upstream"):
                if found.direction == "both":
                    say("Causes:" if upstream else "Effects:")
                _show_tree(found, [found.entity_id], upstream)
    flow = f" in the flow {found.correlation_id}" if found.correlation_id else ""
    say(
        f"{plural(len(found.subgraph_nodes), 'outcome')}, {plural(len(found.edges), 'link')} and "
        f"{plural(found.branch_count, 'path')}{flow}."
    )
    if found.cyclic:
        say("The links form a cycle.")
    for link in found.crossings[:10]:
        outside = f"{link.outside.outcome_id} is in another {link.leaves}"
        say(f"{link.source} {link.relation} {link.target}, but {outside}.")


def _show_tree(found: "Trace", roots: list[str], upstream: bool) -> None:
    """What lies beyond an outcome stands once, at the place nearest to a root."""
    from pipeline.audit.flow.order import reach
    from pipeline.audit.flow.wording import label

    nodes = {node.outcome_id: node for node in found.subgraph_nodes}
    beyond: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for edge in found.edges:
        near, far = (edge.target, edge.source) if upstream else (edge.source, edge.target)
        beyond[near].append((edge.label, far))
    unseen = {near: [far for _, far in sorted(steps)] for near, steps in beyond.items()}
    shown: set[str] = set()

    def below(near: str, indent: str) -> list[tuple[str, str, str, str, bool]]:
        steps = sorted(beyond[near], reverse=True)
        return [(near, *step, indent, index == 0) for index, step in enumerate(steps)]

    for root in (root for root in roots if root not in shown):
        parent = reach([root], unseen)
        shown.add(root)
        typer.echo(_describe(nodes[root]))
        stack = below(root, "")
        while stack:
            near, relation, far, indent, last = stack.pop()
            start = f"{indent}{'└' if last else '├'}─ {typer.style(relation, fg='cyan')} "
            if far not in shown and parent[far] == near:
                shown.add(far)
                typer.echo(start + _describe(nodes[far]))
                stack += below(far, (indent + ("   " if last else "│  "))[: 3 * _INDENT_LEVELS])
            else:
                again = typer.style("  (shown elsewhere)", dim=True)
                typer.echo(start + plain(label(nodes[far])) + again)
        for id_ in (root, *parent):
            unseen.pop(id_, None)
    say()


def _describe(node: "Node") -> str:
    name = typer.style(plain(node.outcome_id), bold=True)
    if node.placeholder:
        return name + typer.style("  (no row)", dim=True)
    parts = [
        name,
        node.status and f"[{plain(node.status)}]",
        node.who and typer.style(plain(clip(node.who, _SUMMARY_CHARACTERS)), dim=True),
        plain(clip(node.summary or "", _SUMMARY_CHARACTERS)),
    ]
    return "  ".join(part for part in parts if part)
