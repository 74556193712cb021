"""Our bookkeeping nodes carry a format, so that an older release does not misread them."""

from collections.abc import Mapping
from typing import Any

from pipeline.errors import CannotRun


def require_readable(node: Mapping[str, Any], newest: int, what: str) -> None:
    if node.get("format", 0) > newest:
        raise CannotRun(
            f"The graph's {what} have format {node['format']}, and this release reads "
            f"up to {newest}. Upgrade lineage-pipeline."
        )
