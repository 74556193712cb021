"""`lineage forget`: deletes a tenant's rows in Postgres, and the graph follows."""

import time
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from psycopg import sql
from pydantic import BaseModel

from pipeline.errors import CannotRun, PipelineError
from pipeline.graph import letters
from pipeline.graph.connection import Graph
from pipeline.postgres import catalog, dismissals, migrations, rows, tokens
from pipeline.postgres.scopes import Scope
from pipeline.postgres.source import SourceTable
from pipeline.projections.edits import Edits
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.projections.mapping import mapping_of
from pipeline.projections.memory.conversations import MESSAGES
from pipeline.reconcile import hiding
from pipeline.reconcile.comparison import chunks
from pipeline.reconcile.draining import drained
from pipeline.reconcile.sides import Progress, Sides, no_progress, open_sides
from pipeline.reconcile.waiting import pass_mark
from pipeline.settings import Settings
from pipeline.stream.cluster import Cluster

__all__ = ["Copies", "Forgetting", "Scope", "forget", "preview"]


class Copies(BaseModel):
    """Old versions of the rows, in one Kafka topic. Without a time they stay, or it is unknown."""

    topic: str
    expire_by: datetime | None = None
    why_not: str | None = None


class Forgetting(BaseModel):
    tenant: str
    flow: str | None
    before: datetime | None
    rows: dict[str, int]  # by table
    done: bool = False
    rows_left: dict[str, int] = {}
    graph_caught_up: bool | None = None
    dead_letters_hidden: int = 0
    kafka: list[Copies] = []


def preview(settings: Settings, scope: Scope) -> Forgetting:
    """What would go."""
    with Graph(settings) as graph, open_sides(settings, mapping_of(settings), graph) as sides:
        return _counted(sides, scope)


def forget(settings: Settings, scope: Scope, progress: Progress = no_progress) -> Forgetting:
    """Can be interrupted and run again. Rows that are written meanwhile may stay."""
    with Graph(settings) as graph, open_sides(settings, mapping_of(settings), graph) as sides:
        migrations.require_bookkeeping(sides.postgres, settings)
        counted = _counted(sides, scope)

        def hide(ids: set[str]) -> None:
            hiding.hide(sides.postgres, settings.name, scope, ids, time.time_ns() // 1000)

        hide(set())  # fails before anything is deleted, if this role may not
        if scope.whole:  # first, so that no more rows come in
            tokens.remove_all(sides.postgres, settings.name, scope.tenant)
        pass_mark(settings, graph)  # so that the rows' dead letters have all been made
        concerned = None if scope.whole else _Concerned(sides, scope.tenant)
        for source, conditions in _chosen(sides, scope):
            # Each refers to the one before, so they can only go with their conversation.
            for where in conditions if source.table is not MESSAGES else ():
                found = rows.keys_where(sides.postgres, source, where)
                for keys in drained(chunks(source.table.key_of(row) or "" for row in found)):
                    if concerned and (ids := concerned.by(source, keys)):
                        hide(ids)
                    deleted = rows.delete(sides.postgres, source, keys, where)
                    progress(f"deleting {source.table.name}", deleted)
        progress("waiting for the graph", 0)
        caught_up = pass_mark(settings, graph) is not None
        hide(set())
        ids = _hidden_letters(sides, scope.tenant)
        left = _counted(sides, scope).rows
    counted.rows = dict(Counter(counted.rows) - Counter(left))
    counted.done, counted.rows_left, counted.graph_caught_up = True, left, caught_up
    counted.dead_letters_hidden = len(ids)
    # Until the graph has the deletes, they may still be on their way to Kafka, with the old rows.
    counted.kafka = _copies(settings) if caught_up else []
    return counted


def _hidden_letters(sides: Sides, tenant: str) -> set[str]:
    """Also blanks their dismissals, whose reasons and notes can quote a row."""
    dismissed = dismissals.dismissed(sides.postgres, sides.settings.name)
    hidden = hiding.Hidden(dismissed)
    ids = {letter.id for letter in letters.find(sides.graph, tenant=tenant) if letter in hidden}
    blank = [(id_, "forgotten") for id_, _ in dismissed if id_ in ids]
    dismissals.dismiss(sides.postgres, sides.settings.name, blank, None)
    return ids


class _Concerned:
    """Finds the dead letters of rows, and those of other rows that name one of the outcomes."""

    def __init__(self, sides: Sides, tenant: str) -> None:
        self._postgres, self._tenant = sides.postgres, tenant
        self._ids: defaultdict[tuple[str | None, str | None], set[str]] = defaultdict(set)
        for letter in letters.find(sides.graph, tenant=tenant):
            self._ids[letter.table, letter.key].add(letter.id)
            for outcome in letter.outcomes:
                self._ids[OUTCOMES.name, outcome].add(letter.id)

    def by(self, source: SourceTable, keys: list[str]) -> set[str]:
        table, edits = source.table, Edits()
        for row in rows.read(self._postgres, source, keys):  # no worker may have met it yet
            edits.put(table, table.key_of(row) or "", self._tenant, row)
            edits.puts.clear()
        coming = {rejection.row_id for rejection in edits.rejected.values()}
        return coming.union(*(self._ids.get((table.name, key), ()) for key in keys))


def _chosen(sides: Sides, scope: Scope) -> list[tuple[SourceTable, list[sql.Composable]]]:
    """What refers to other rows comes first: links are found by their outcomes."""
    if scope.whole:
        return [(source, [scope.of_tenant(source)]) for source in reversed(sides.tables.values())]
    if not {OUTCOMES.name, LINKS.name} <= sides.tables.keys():
        raise CannotRun("Forgetting a flow or a time needs both the outcomes and the links.")
    outcomes, links = sides.tables[OUTCOMES.name], sides.tables[LINKS.name]
    return [(links, scope.links(outcomes, links)), (outcomes, [scope.outcomes(outcomes)])]


def _counted(sides: Sides, scope: Scope) -> Forgetting:
    found: Counter[str] = Counter()
    for source, conditions in reversed(_chosen(sides, scope)):
        select = sql.SQL("SELECT tableoid, ctid FROM {} WHERE {}")
        union = sql.SQL(" UNION ").join(select.format(source.identifier, c) for c in conditions)
        query = sql.SQL("SELECT count(*) FROM ({}) chosen").format(union)
        found[source.label] = sides.postgres.execute(query).fetchall()[0][0]
    if scope.whole and catalog.installed(sides.postgres):
        found["lineage.tokens"] = len(
            tokens.listed(sides.postgres, sides.settings.name, scope.tenant)
        )
    return Forgetting(tenant=scope.tenant, flow=scope.flow, before=scope.before, rows=+found)


def _copies(settings: Settings) -> list[Copies]:
    """Kafka drops a segment once its newest record is past retention."""
    found, cluster = [], Cluster(settings)
    for topic in *(sorted(settings.topics) or [settings.changes_topic]), settings.dead_letter_topic:
        found.append(copies := Copies(topic=topic))
        try:
            config = cluster.topic_config(topic)
        except PipelineError as error:
            copies.why_not = str(error)
            continue
        retention, segment = (int(config[name]) for name in ("retention.ms", "segment.ms"))
        with suppress(OverflowError):
            if retention >= 0 and "delete" in config["cleanup.policy"]:
                copies.expire_by = datetime.now(UTC) + timedelta(milliseconds=retention + segment)
        copies.why_not = None if copies.expire_by else "Its retention has no time limit."
    return found
