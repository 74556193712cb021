"""Whether a connector sends all that we read."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from pipeline.postgres.source import SourceTable


def uncaptured(
    config: Mapping[str, str], tables: Iterable[SourceTable], *, ours: bool = True
) -> list[str]:
    """The tables, or else the columns, that we need and that this connector leaves out.

    Our own may leave out arrays and numerics, which workers then read from Postgres.
    """
    lacking = []
    for table in tables:
        if _included(config, "schema", table.schema) and _included(config, "table", table.label):
            columns = (
                f"{table.label}.{column}"
                for column, type_ in table.their_types.items()
                if not (ours and (type_.startswith("_") or type_ == "numeric"))
            )
            lacking += [column for column in columns if not _included(config, "column", column)]
        else:
            lacking.append(table.label)
    return lacking


def _included(config: Mapping[str, str], kind: str, name: str) -> bool:
    def listed(patterns: str) -> bool:
        with suppress(re.error):
            return any(re.fullmatch(p.strip(), name, re.IGNORECASE) for p in patterns.split(","))
        return True  # only Java can read this pattern

    if included := config.get(f"{kind}.include.list"):
        return listed(included)
    return not listed(config.get(f"{kind}.exclude.list", ""))
