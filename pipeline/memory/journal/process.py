"""Days, aims and frames of work. These calls alone make them, so that none hangs loose."""

import datetime as dt
import unicodedata
from itertools import count
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from pipeline.errors import BadInput, NotFound
from pipeline.memory.arguments import Name, Unset, Words, lower
from pipeline.memory.curator.rows import Row, Rows
from pipeline.memory.journal.base import JournalCalls, Reply, call
from pipeline.memory.journal.rows import EDGES, NODES, join, node
from pipeline.memory.traits import Traits

OPEN_LISTED = 200
_SLUG_CHARACTERS = 40
_MAKERS = {
    "Genesis": "navigate_genesis makes one, and returns its name.",
    "Envisioning": "time_travel lists them, and open_envisioning makes one.",
    "TemporalFrame": "advance_frame makes one, and returns its name.",
}

Measurement = Annotated[Literal["actualized", "released", "evolved"], BeforeValidator(lower)]
Maybe = Annotated[Name | None, Unset]


class ProcessCalls(JournalCalls):
    @call("adds")
    def navigate_genesis(
        self,
        *,
        date: Annotated[
            dt.date | None, Unset, Field(description="By default today, in UTC.")
        ] = None,
        detail_limit: Annotated[int, Field(ge=1, le=50)] = 3,
    ) -> Reply:
        """Call this first each day. It makes the day's Genesis node if there is none, and is safe
        to repeat. Returns the name as `genesis`, the newest `detail_limit` open Envisionings as
        `possibility_space`, and the names of the other open ones as `also_open`."""
        with self._rows() as rows:
            day = date or rows.now.date()
            name = f"Genesis_{day}"
            if not node(rows, "Genesis", name):
                last = _last_day(rows)
                made = rows.insert(NODES, type="Genesis", name=name, description=f"The day {day}")
                if last:
                    join(rows, last, "NEXT_DAY", made)
            still_open = _open(rows, detail_limit + OPEN_LISTED + 1)
        others = [one["name"] for one in still_open[detail_limit:]]
        result = {
            "genesis": name,
            "date": day,
            "possibility_space": [_envisioning(one) for one in still_open[:detail_limit]],
            "also_open": others[:OPEN_LISTED],
        }
        return Reply(result=result, truncated=len(others) > OPEN_LISTED)

    @call("adds")
    def open_envisioning(
        self,
        *,
        genesis_name: Annotated[Name, Field(description="As navigate_genesis returned it.")],
        name: Annotated[Name, Field(description="One that no Envisioning has had.")],
        description: Words,
    ) -> Reply:
        """Record an aim: a future state to work toward. It stays open until `measure` closes it."""
        with self._rows() as rows:
            genesis = _need(rows, "genesis_name", "Genesis", genesis_name)
            return Reply(result=_envisioning(_envision(rows, genesis, "name", name, description)))

    @call("adds")
    @Traits(repeat_adds=True)
    def advance_frame(
        self,
        *,
        description: Annotated[Words, Field(description="What this stretch of work is about.")],
        genesis_name: Annotated[Maybe, Field(description="Follow this day's latest frame.")] = None,
        source: Annotated[Maybe, Field(description="Follow this very frame or Genesis.")] = None,
        envisioning_name: Annotated[
            Maybe, Field(description="Follow the latest frame of the day that opened this.")
        ] = None,
    ) -> Reply:
        """Begin a stretch of work, as a new TemporalFrame. Give exactly one of `genesis_name`,
        `source` and `envisioning_name`. Returns the frame's `name`, which `measure` and
        `create_relations` take. Each call makes a frame."""
        if [genesis_name, source, envisioning_name].count(None) != 2:
            raise BadInput(
                "genesis_name, source, envisioning_name: give exactly one. "
                "Usually that is genesis_name, as navigate_genesis returned it."
            )
        with self._rows() as rows:
            before = None
            if source:
                before = node(rows, "Genesis", source)
                before = before or _need(rows, "source", "TemporalFrame", source)
                day = before["genesis"] or source
            elif envisioning_name:
                day = _need(rows, "envisioning_name", "Envisioning", envisioning_name)["genesis"]
            else:
                day = genesis_name
            latest = rows.find(NODES, type="TemporalFrame", genesis=day)
            before = before or latest or _need(rows, "genesis_name", "Genesis", day)
            name = _frame_name(rows, description)
            frame = rows.insert(
                NODES, type="TemporalFrame", name=name, description=description, genesis=day
            )
            join(rows, before, "SEQUENCE", frame)
        result = _shown(frame) | {
            "temporal_ground": day,
            "is_first_of_day": latest is None,
            "sequence_predecessor": before["name"],
        }
        return Reply(result=result)

    @call("adds")
    def measure(
        self,
        *,
        source: Annotated[
            Maybe, Field(description="The frame in which it was settled. Not used for evolved.")
        ] = None,
        target_envisioning: Name,
        measurement_type: Measurement,
        new_name: Annotated[Maybe, Field(description="For evolved.")] = None,
        new_description: Annotated[Words | None, Unset, Field(description="For evolved.")] = None,
        genesis_name: Annotated[
            Maybe, Field(description="For evolved: the new one's day. By default the old one's.")
        ] = None,
    ) -> Reply:
        """Close an open Envisioning, once and for good: `actualized` if it came true, `released`
        if it was given up, or `evolved` if a new Envisioning, which this opens, takes its place."""
        evolved = measurement_type == "evolved"
        if evolved and not (new_name and new_description):
            raise BadInput(
                "new_name, new_description: evolved needs both, for the new Envisioning."
            )
        if not evolved and (new_name or new_description):
            raise BadInput("new_name, new_description: go only with evolved. Leave them out.")
        if not (evolved or source):
            raise BadInput(f"source: name a TemporalFrame. {_MAKERS['TemporalFrame']}")
        with self._rows() as rows:
            aim = _need(rows, "target_envisioning", "Envisioning", target_envisioning)
            if earlier := rows.find(EDGES, type="MEASUREMENT", target_name=aim["name"]):
                raise BadInput(
                    f"target_envisioning: was {earlier['measurement_type']} already, by "
                    f"{earlier['source_name']!r}. To take it up again, call open_envisioning."
                )
            if new_name and new_description:
                genesis = _need(rows, "genesis_name", "Genesis", genesis_name or aim["genesis"])
                by = _envision(rows, genesis, "new_name", new_name, new_description)
                result = {
                    "new_envisioning": new_name,
                    "old_envisioning": aim["name"],
                    "genesis": genesis["name"],
                }
            else:
                by = _need(rows, "source", "TemporalFrame", source or "")
                result = {"source": by["name"], "target": aim["name"]}
            join(rows, by, "MEASUREMENT", aim, measurement_type=measurement_type)
        return Reply(
            result=result | {"measurement_type": measurement_type, "measured_at": rows.now}
        )


def _need(rows: Rows, field: str, type_: str, name: str) -> Row:
    if found := node(rows, type_, name):
        return found
    raise NotFound(f"{field}: there is no {type_} named {name!r}. {_MAKERS[type_]}")


def _last_day(rows: Rows) -> Row | None:
    """The chain follows the order in which days were made, whatever their dates or the clock."""
    found = rows.query(
        """SELECT type, name FROM lineage.memory_journal_nodes day
        WHERE tenant_id = %(tenant)s AND type = 'Genesis' AND NOT EXISTS (
            SELECT FROM lineage.memory_journal_edges
            WHERE tenant_id = %(tenant)s AND type = 'NEXT_DAY' AND source_name = day.name)
        ORDER BY created_at DESC LIMIT 1"""
    )
    return found[0] if found else None


def _open(rows: Rows, limit: int) -> list[Row]:
    return rows.query(
        """SELECT * FROM lineage.memory_journal_nodes aim
        WHERE tenant_id = %(tenant)s AND type = 'Envisioning' AND NOT EXISTS (
            SELECT FROM lineage.memory_journal_edges
            WHERE tenant_id = %(tenant)s AND type = 'MEASUREMENT' AND target_name = aim.name)
        ORDER BY created_at DESC, name LIMIT %(limit)s""",
        limit=limit,
    )


def _envision(rows: Rows, genesis: Row, field: str, name: str, description: str) -> Row:
    if node(rows, "Envisioning", name):
        raise BadInput(f"{field}: an Envisioning named {name!r} exists. Choose another name.")
    made = rows.insert(
        NODES, type="Envisioning", name=name, description=description, genesis=genesis["name"]
    )
    join(rows, genesis, "OPENING", made)
    return made


def _frame_name(rows: Rows, description: str) -> str:
    slug = unicodedata.normalize("NFC", "".join(description.split()))[:_SLUG_CHARACTERS]
    stem = f"TF_{rows.now.date()}_{slug}"
    names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
    return next(name for name in names if not node(rows, "TemporalFrame", name))


def _shown(row: Row) -> dict[str, Any]:
    return {"name": row["name"], "description": row["description"], "t_created": row["created_at"]}


def _envisioning(row: Row) -> dict[str, Any]:
    return _shown(row) | {"opened_by": row["genesis"]}
