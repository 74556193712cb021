"""A family is a set of tables, with all that the engine needs to set it up and look after it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from pipeline.projections.kinds import EdgeKind, Kind, Table

Options = Mapping[str, int]


class Index(NamedTuple):
    name: str
    type: str  # as SHOW INDEXES has it, or UNIQUE for a constraint
    on: str  # a label or a type. Several are sorted, and joined by `|`.
    properties: tuple[str, ...]
    of_edges: bool = False
    config: str = ""  # Neo4j's indexConfig, in which `{name}` is an option of the family

    @property
    def place(self) -> str:
        return f"{self.on}.{'+'.join(self.properties)}"


def index(type_: str, on: str, key: str, *, of_edges: bool = False) -> Index:
    """On one property, and named after it."""
    return Index(f"lineage_{on}_{key}", type_, on, (key,), of_edges)


@dataclass(frozen=True, eq=False)
class Family:
    tables: Mapping[str, Table]  # each after those that it refers to
    declared_indexes: tuple[Index, ...]  # those on the keys of its edges need no declaring
    derived: Mapping[str, tuple[Kind, ...]] = field(default_factory=dict)  # from several rows
    # With migrations of its own a family is optional, and its tables are always ours. These are
    # their names in schemas/sql. The first creates `options_table`, whose one row has the options.
    migrations: tuple[str, ...] = ()
    options_table: str = ""
    default_options: Options = field(default_factory=dict)
    graph_migrations: tuple[str, ...] = ()  # SchemaMigration nodes that other readers look for
    personal: bool = False  # its rows are deleted to forget them, and their keys can be names

    @cached_property
    def kinds(self) -> dict[str, tuple[Kind, ...]]:
        """What each table gives, and then what is derived."""
        return {name: table.all_kinds for name, table in self.tables.items()} | dict(self.derived)

    @cached_property
    def indexes(self) -> tuple[Index, ...]:
        edges = (kind for kind in chain(*self.kinds.values()) if isinstance(kind, EdgeKind))
        keys = (index("RANGE", t, kind.key, of_edges=True) for kind in edges for t in kind.types)
        return (*self.declared_indexes, *keys)


Installed = Mapping[Family, Options]  # optional families
