"""Whether a bookkeeping node can be read: it may be a later release's, or half gone."""

from collections.abc import Iterable, Mapping
from typing import Any

from pipeline.errors import CannotRun


def require_readable(node: Mapping[str, Any], newest: int, what: str) -> None:
    if node.get("format", 0) > newest:
        raise CannotRun(
            f"The graph's {what} have format {node['format']}, and this release reads "
            f"up to {newest}. Upgrade lineage-pipeline."
        )


def whole(node: Mapping[str, Any], needed: Iterable[str], newest: int, what: str) -> bool:
    """A node that is being deleted reads with only some of its properties, or with none."""
    require_readable(node, newest, what)
    return all(name in node for name in needed)
