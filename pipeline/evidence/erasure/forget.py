"""`lineage forget`: takes rows out of Postgres, then the graph, then our topics."""

from collections import Counter, defaultdict
from contextlib import closing
from datetime import datetime
from functools import partial
from itertools import chain

from psycopg import sql
from pydantic import BaseModel

from pipeline.bookkeeping import letters
from pipeline.bookkeeping.letters import Letter
from pipeline.bookkeeping.waiting import pass_mark
from pipeline.changes.marks import Repair
from pipeline.errors import CannotRun
from pipeline.evidence import retention
from pipeline.evidence.erasure import findings, spans
from pipeline.evidence.erasure.cutting import Copies, Topics
from pipeline.evidence.erasure.erased import Erased, existing
from pipeline.evidence.erasure.holding import Holding
from pipeline.evidence.history import waiting
from pipeline.evidence.history.erasing import Eraser
from pipeline.evidence.history.versions import Sealed
from pipeline.evidence.scopes import Scope, among
from pipeline.graph import stored
from pipeline.graph.connection import Graph
from pipeline.postgres import catalog, dismissals, erasures, migrations, rows, tokens
from pipeline.postgres.source import SourceTable
from pipeline.projections.configuration import mapping_of
from pipeline.projections.edits import short_id
from pipeline.projections.kinds import Element
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.projections.memory import FAMILY
from pipeline.projections.memory.conversations import MESSAGES, USERS
from pipeline.reconcile.comparison import chunks
from pipeline.reconcile.draining import drained
from pipeline.reconcile.repair import run_repair
from pipeline.reconcile.rewrite import rewrite
from pipeline.reconcile.sides import Progress, Sides, Source, no_progress, open_sides, open_source
from pipeline.settings import Settings
from pipeline.telemetry.access import log_access


class Forgetting(BaseModel):
    tenant: str
    flow: str | None
    before: datetime | None
    user: str | None
    rows: dict[str, int]  # by table
    cuts: list[str]  # the topics whose partitions are cut if they hold the rows
    done: bool = False
    rows_left: dict[str, int] = {}
    graph_caught_up: bool | None = None
    left_in_graph: int = 0
    dead_letters_hidden: int = 0  # by removing them
    kafka: list[Copies] = []

    @property
    def complete(self) -> bool:
        uncut = any(copies.not_cut for copies in self.kafka)
        return bool(self.graph_caught_up) and not (self.rows_left or self.left_in_graph or uncut)


def preview(settings: Settings, scope: Scope) -> Forgetting:
    """What would go."""
    with Graph(settings) as graph, open_sides(settings, mapping_of(settings), graph) as sides:
        return _counted(sides, Holding(sides, scope).scope)


def count_rows(settings: Settings, scope: Scope) -> int:
    """Whatever holds them. It needs only Postgres."""
    with open_source(settings, mapping_of(settings)) as source:
        return sum(_counted(source, scope).rows.values())


def forget(settings: Settings, scope: Scope, progress: Progress = no_progress) -> Forgetting:
    """Can be interrupted and run again. Rows that are written meanwhile may stay."""
    with Graph(settings) as graph, open_sides(settings, mapping_of(settings), graph) as sides:
        migrations.require_bookkeeping(sides.postgres, settings)
        if not erasures.installed(sides.postgres):
            raise CannotRun(
                "This needs the table lineage.erasures. Run `lineage setup`, or apply the SQL "
                "that `lineage setup --dry-run` prints."
            )
        # What is not sealed yet would go unnoticed, whatever was done to it.
        progress("waiting until all is sealed", 0)
        waiting.catch_up(settings)
        holding = Holding(sides, scope)
        scope, result = holding.scope, _counted(sides, holding.scope)
        erasure = _Erasure(sides, holding, progress)
        of, before = erasure.history.of, scope.before and scope.before.isoformat()
        log_access("erasure", scope.tenant, of=of, flow=scope.flow, before=before, rows=result.rows)
        topics = Topics(sides, erasure.erased, progress)
        erasure.from_postgres()
        caught_up = erasure.from_graph()
        if caught_up and scope.cuts:
            topics.learn()
            if erasure.loose_links():
                caught_up = erasure.from_graph()
        erasure.from_history()
        erasure.erased.spare_what_exists(sides)
        findings.erase(sides.postgres, scope, erasure.erased.keys[OUTCOMES.name])
        result.left_in_graph = erasure.left_in_graph
        result.dead_letters_hidden, letter_ids = erasure.from_letters()
        result.rows_left = _counted(sides, scope).rows
        # Until the graph has the deletes, they may still be on their way to Kafka, with the rows.
        if caught_up and scope.cuts and not result.rows_left:
            result.kafka = topics.cut(letter_ids)
        elif caught_up:
            logs = settings.log.topics
            result.kafka = list(map(topics.remaining, [*logs, settings.dead_letter_topic]))
    result.rows = dict(Counter(result.rows) - Counter(result.rows_left) + erasure.loosened)
    result.done, result.graph_caught_up = True, caught_up
    return result


class _Erasure:
    def __init__(self, sides: Sides, holding: Holding, progress: Progress) -> None:
        self._sides, self._postgres, self._name = sides, sides.postgres, sides.settings.name
        self._holding, self._scope = holding, holding.scope
        self._progress = progress
        self.erased = Erased(holding.scope)
        self.history = Eraser(sides.postgres, holding.scope)
        self.loosened: Counter[str] = Counter()
        self.left_in_graph = 0
        self._unlinked: set[str] = set()  # the outcomes whose links have been deleted

    def from_postgres(self) -> None:
        scope, postgres = self._scope, self._postgres
        # These fail before anything is deleted, if this role may not.
        dismissals.require_right(postgres)
        spans.require_rights(postgres, scope)
        findings.require_rights(postgres, scope)
        outcomes = self._sides.tables.get(OUTCOMES.name)
        with postgres.transaction():
            if (blanked := spans.erase_user(postgres, scope, outcomes)) and outcomes:
                self.history.payloads(Sealed.of(postgres, outcomes), blanked)
            self._holding.require_unchanged()
        erasures.note(postgres)
        if scope.whole:  # first, so that no more rows come in
            for id_ in tokens.remove_all(postgres, self._name, scope.tenant):
                log_access("token removed", scope.tenant, id_)
            _remove_bridges(self._sides, scope.tenant)
        for source, conditions in _chosen(self._sides, scope):
            # A message refers to the one before, so it can only go with its conversation.
            cascades = source.table is MESSAGES or (scope.user and source.table is not USERS)
            for where in () if cascades else conditions:
                self._delete(source, where)
        spans.erase(postgres, scope, outcomes)
        self._unlinked = set(self.erased.keys[OUTCOMES.name])

    def _delete(self, source: SourceTable, where: sql.Composable) -> int:
        postgres, table, total = self._postgres, source.table, 0
        if table is LINKS:
            self._holding.require_unheld(where)
        found = rows.keys_where(postgres, source, where)
        for keys in drained(chunks(table.key_of(row) or "" for row in found)):
            with postgres.transaction():
                deleted = rows.delete(postgres, source, keys, where)
                kept = existing(self._sides, table.name, keys) if deleted < len(keys) else set()
                self.history.rows(table.name, {*keys} - kept)
                self._holding.require_unchanged()
                erasures.note(postgres)
            self.erased.keys[table.name].update(keys)
            self._progress(f"deleting {table.name}", deleted)
            total += deleted
        return total

    def from_history(self) -> None:
        self._holding.require_unchanged()
        self.history.remains(self.erased, self._sides.tables)
        if self._scope.whole:
            retention.remove(self._postgres, self._scope.tenant)
        self.history.finish()

    def loose_links(self) -> int:
        """Delete the links of outcomes that Postgres had lost already, and return how many."""
        self.erased.spare_what_exists(self._sides)
        if self._scope.whole or self._scope.user is not None:
            return 0
        links, deleted = self._sides.tables[LINKS.name], 0
        for ids in chunks(self.erased.keys[OUTCOMES.name] - self._unlinked):
            deleted += sum(self._delete(links, where) for where in self._scope.at(links, ids))
            self._unlinked.update(ids)
        self.loosened[links.label] += deleted
        return deleted

    def from_graph(self) -> bool:
        """Returns whether the workers have caught up with the deletes."""
        sides = self._sides
        self._progress("waiting for the graph", 0)
        caught_up = pass_mark(sides.settings, sides.graph) is not None
        # No record tells of a dropped partition. A repair's mark would put the names into the log,
        # and none is needed, since a replay asks Postgres.
        if left := self._in_graph():
            self._delete_covered_links(left.get(LINKS.name, []))
            for name, keys in left.items():
                self.erased.keys[name].update(keys)
            self.loose_links()
            if self._scope.whole:
                repair = Repair(reason="forget", tenant=self._scope.tenant)
                run_repair(sides, repair, self._progress)
            else:
                for name, keys in left.items():
                    rewrite(sides, sides.tables[name], stored.split_strays(keys)[0])
            caught_up = pass_mark(sides.settings, sides.graph) is not None
            left = self._in_graph()
        self.left_in_graph = sum(map(len, left.values()))
        return caught_up

    def _delete_covered_links(self, keys: list[str]) -> None:
        """SQL cannot choose a link by a flow or a time that only the mapping can read."""
        for some in chunks(keys):
            links = self._sides.tables[LINKS.name]
            found = rows.read(self._postgres, links, some)
            ids = [LINKS.key_of(row) or "" for row in found if self.erased.covers(LINKS.name, row)]
            if ids:
                where = self._scope.of_tenant(links, among(links, "id", ids))
                self.loosened[links.label] += self._delete(links, where)

    def _in_graph(self) -> dict[str, list[str]]:
        """By table, the keys of the scope's nodes and edges."""
        found = defaultdict(list)
        for source, _ in reversed(_chosen(self._sides, self._scope)):
            table, erased = source.table, self.erased
            with closing(stored.scan(self._sides.graph, table.kinds, self._scope.tenant)) as held:
                for key, shape, properties, placeholder in held:
                    edge = tuple(shape) if shape and table is LINKS else None
                    row = table.row_of(Element(properties, edge))
                    known = key in erased.keys[table.name]
                    if not placeholder and (known or erased.covers(table.name, row)):
                        found[table.name].append(key)
        if self._scope.before is not None:  # an old row stays with a flow that went on
            gone = {
                name: {*keys} - existing(self._sides, name, {*keys}) for name, keys in found.items()
            }
            return {name: sorted(keys) for name, keys in gone.items() if keys}
        return found

    def from_letters(self) -> tuple[int, set[str]]:
        """Returns how many letters it removed, and their ids with those of dismissed ones."""
        sides, erased, tenant = self._sides, self.erased, self._scope.tenant
        by_table = defaultdict(list)
        for letter in letters.find(sides.graph):
            if letter.key in erased.keys[letter.table or ""] or self._in_scope(letter):
                by_table[letter.table or ""].append(letter)
        gone = []
        for name, some in by_table.items():
            there = existing(sides, name, {letter.key for letter in some if letter.key})
            gone += [one.id for one in some if one.key not in there or self._outdated(one)]
        # A dismissal's reason and note can quote the row, and it outlives its letter's node.
        dismissed = {id_ for id_, _ in dismissals.dismissed(self._postgres, self._name)}
        possible = (
            short_id(name, key, of)
            for name, keys in erased.keys.items()
            for key in keys
            for of in (tenant, None)
        )
        blank = dismissed and dismissed.intersection(chain(gone, possible))
        dismissals.dismiss(self._postgres, self._name, [(id_, "forgotten") for id_ in blank], None)
        for ids in chunks(gone):
            sides.locked(partial(letters.remove, ids=ids))
        return len(gone), {*gone, *blank}

    def _in_scope(self, letter: Letter) -> bool:
        """A letter does not say how old its row was, so for an age any may be."""
        scope = self._scope
        return letter.tenant == scope.tenant and (scope.before is not None or self._names(letter))

    def _outdated(self, letter: Letter) -> bool:
        """Its row stays, but it is of a version that was in the scope."""
        return letter.state == "resolved" and self._names(letter)

    def _names(self, letter: Letter) -> bool:
        scope = self._scope
        in_flow = scope.flow is not None and scope.before is None and letter.flow == scope.flow
        return scope.whole or in_flow or self.erased.names_an_outcome(letter.outcomes)


def _remove_bridges(sides: Sides, tenant: str) -> None:
    if FAMILY in sides.families:
        where = sql.SQL("FROM lineage.memory_bridges WHERE tenant_id = {}").format(tenant)
        if sides.postgres.execute(sql.SQL("SELECT 1 {}").format(where)).fetchone():
            sides.postgres.execute(sql.SQL("DELETE {}").format(where))


def _chosen(sides: Source, scope: Scope) -> list[tuple[SourceTable, list[sql.Composable]]]:
    """What refers to other rows comes first: links are found by their outcomes."""
    if scope.whole:
        return [(source, [scope.of_tenant(source)]) for source in reversed(sides.tables.values())]
    if scope.user is not None:
        of_memory = scope.of_user() if USERS.name in sides.tables else {}
        return [(sides.tables[name], [where]) for name, where in of_memory.items()][::-1]
    if not {OUTCOMES.name, LINKS.name} <= sides.tables.keys():
        raise CannotRun("Forgetting a flow or a time needs both the outcomes and the links.")
    outcomes, links = sides.tables[OUTCOMES.name], sides.tables[LINKS.name]
    return [
        (links, scope.links(outcomes, links, misfits=True)),
        (outcomes, [scope.outcomes(outcomes)]),
    ]


def _counted(sides: Source, scope: Scope) -> Forgetting:
    found: Counter[str] = Counter()
    for source, conditions in reversed(_chosen(sides, scope)):
        select = sql.SQL("SELECT tableoid, ctid FROM {} WHERE {}")
        union = sql.SQL(" UNION ").join(select.format(source.identifier, c) for c in conditions)
        query = sql.SQL("SELECT count(*) FROM ({}) chosen").format(union)
        found[source.label] = sides.postgres.execute(query).fetchall()[0][0]
    settings, outcomes = sides.settings, sides.tables.get(OUTCOMES.name)
    found["spans' details"] = spans.count_of_user(sides.postgres, scope, outcomes)
    if scope.whole and catalog.installed(sides.postgres):
        found["lineage.tokens"] = len(tokens.listed(sides.postgres, settings.name, scope.tenant))
    ours = [*[settings.changes_topic] * settings.log.ours, settings.dead_letter_topic]
    return Forgetting(**vars(scope), rows=+found, cuts=ours if scope.cuts else [])
