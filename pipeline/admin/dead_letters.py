"""`lineage dlq`: what failed, why, and what to do about it."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from pipeline.bookkeeping import letters
from pipeline.bookkeeping.letter_states import LetterStates
from pipeline.changes.mapping import REFERENCE, ColumnMapping
from pipeline.changes.times import to_datetime
from pipeline.errors import CannotRun
from pipeline.graph.connection import Graph
from pipeline.postgres import dismissals, migrations
from pipeline.postgres.connection import connect
from pipeline.projections.configuration import mapping_of
from pipeline.reconcile.repair import repair_keys
from pipeline.reconcile.sides import open_sides
from pipeline.settings import Settings
from pipeline.stream.dead_letters import DeadLetterTopic

_FIX_THE_ROW = "The letter resolves itself when the row is updated or deleted."
_FOREIGN = (
    "Find out what else writes to the topic, or changed the connector. Run `lineage verify` in "
    "case it stood for a row, then dismiss it."
)
_WRONG_SCHEMA = (
    "Check LINEAGE_SCHEMA_REGISTRY_URL and that it has the schema. Then `lineage replay`."
)
ADVICE = {
    "not-json": _FOREIGN,
    "not-a-change": _FOREIGN,
    "not-avro": _WRONG_SCHEMA,
    "unknown-schema": _WRONG_SCHEMA,
    "needs-schema": "Settle that in lineage.toml. Then `lineage replay` or retry.",
    "incomplete": "`lineage dlq retry` reads the whole row from Postgres.",
    "no-tenant": f"Set the row's tenant_id. {_FIX_THE_ROW}",
    "missing-value": f"Give the column a value. {_FIX_THE_ROW}",
    "unknown-relation": f"Use one of the four relations. {_FIX_THE_ROW} Or give it an alias in "
    "lineage.toml, restart the workers, and retry.",
    "bad-ends": f"Correct source_type and target_type, or the relation. {_FIX_THE_ROW}",
    "bad-value": f"Correct the value. {_FIX_THE_ROW}",
    "too-large": f"Shorten the value; bulk belongs in an outcome's payload. {_FIX_THE_ROW}",
    "too-deep": f"Flatten the JSON. {_FIX_THE_ROW}",
    "refused": "Change the row, or the index or constraint in Neo4j and run `lineage dlq retry`.",
}


class DeadLetter(BaseModel):
    id: str
    state: Literal["open", "resolved", "dismissed"]
    code: str
    reason: str
    advice: str
    failed_at: datetime
    table: str | None
    key: str | None
    tenant: str | None
    partition: int | None
    offset: int | None
    copy_partition: int | None
    copy_offset: int | None
    topic: str | None = None
    mapped_from: str | None = None  # the table, and the column at fault, if they have other names


class Contents(BaseModel):
    """A letter's record: as text where it is UTF-8, and always as base64."""

    status: Literal["copied", "pointer", "expired", "none"]
    text: str | None = None
    key_base64: str | None = None
    value_base64: str | None = None


@dataclass(frozen=True)
class Selection:
    ids: list[str] | None = None
    state: str | None = "open"
    code: str | None = None
    tenant: str | None = None
    table: str | None = None
    since: datetime | None = None
    until: datetime | None = None


def select(settings: Settings, graph: Graph, wanted: Selection) -> Iterator[DeadLetter]:
    states, mapping = LetterStates.read(settings), _mapping_if_valid(settings)
    indexed_as = "open" if wanted.state == "dismissed" else wanted.state
    for found in letters.find(
        graph, ids=wanted.ids, state=indexed_as, tenant=wanted.tenant, table=wanted.table
    ):
        if (state := states.of(found)) == "erased":
            continue
        letter = DeadLetter.model_validate(
            asdict(found)
            | {
                "state": state,
                "advice": _advice(found),
                "mapped_from": _mapped_from(mapping, found),
                "failed_at": to_datetime(found.failed_at),
            }
        )
        if (
            wanted.state in (None, letter.state)
            and wanted.code in (None, letter.code)
            and (wanted.since is None or letter.failed_at >= wanted.since)
            and (wanted.until is None or letter.failed_at < wanted.until)
        ):
            yield letter


def _mapping_if_valid(settings: Settings) -> ColumnMapping:
    """It only adds their names, and the letters are most needed while it is being mended."""
    try:
        return mapping_of(settings)
    except CannotRun:
        return REFERENCE


def _advice(letter: letters.Letter) -> str:
    advice = ADVICE.get(letter.code, _FIX_THE_ROW)
    return advice if letter.key or "schema" in letter.code or advice == _WRONG_SCHEMA else _FOREIGN


def _mapped_from(mapping: ColumnMapping, letter: letters.Letter) -> str | None:
    """A reason has our names, since dismissals refer to it and must outlast a new mapping."""
    table = mapping.by_name.get(letter.table or "")
    if table is None:
        return None
    named = [word for word in re.findall(r"\w+", letter.reason) if word in table.mapped][:1]
    if (theirs := table.columns(named)) and theirs != named:
        return f"{table.label} ({', '.join(theirs)})"
    return table.label if table.table != table.name else None


def contents(settings: Settings, letter: DeadLetter) -> Contents:
    if letter.copy_partition is None or letter.copy_offset is None:
        return Contents(status="none")
    copy = DeadLetterTopic(settings).fetch(letter.id, letter.copy_partition, letter.copy_offset)
    if copy is None or copy.pointer:
        return Contents(status="pointer" if copy else "expired")
    key, value = (
        None if b is None else base64.b64encode(b).decode() for b in (copy.key, copy.value)
    )
    text = None if copy.value is None else copy.value.decode(errors="backslashreplace")
    return Contents(status="copied", text=text, key_base64=key, value_base64=value)


def retry(settings: Settings, graph: Graph, chosen: list[DeadLetter]) -> list[DeadLetter]:
    """Project the letters' rows as Postgres has them now, and return the letters as they then are.

    The old record is never applied, so it cannot overwrite a newer row.
    """
    keys: defaultdict[str, list[str]] = defaultdict(list)
    for letter in chosen:
        if letter.table and letter.key is not None:
            keys[letter.table].append(letter.key)
    with open_sides(settings, mapping_of(settings), graph) as sides:
        for table in keys:
            repair_keys(sides, table, keys[table], "dlq retry")
    return list(select(settings, graph, Selection([letter.id for letter in chosen], state=None)))


def dismiss(settings: Settings, chosen: list[DeadLetter], note: str | None = None) -> None:
    with connect(settings) as postgres:
        migrations.require_bookkeeping(postgres, settings)
        dismissals.dismiss(postgres, settings.name, [(c.id, c.reason) for c in chosen], note)
