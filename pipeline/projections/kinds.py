"""What a projection declares. Writing, verifying and repairing work from this alone."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, LiteralString, NamedTuple

from pipeline.changes import keys
from pipeline.changes.mapping import Row, extras_of
from pipeline.changes.values import Unreadable, size_of
from pipeline.errors import BadRecord
from pipeline.limits import ROW_CHARACTERS

ColumnType = Literal["id", "text", "json", "time", "list", "integer", "float", "boolean"]

# Under any label but Outcome, only a node with this property is ours.
MARKER: LiteralString = "_lineage"


class Identified(NamedTuple):
    """What a node's key alone says of it."""

    label: str | None
    properties: dict[str, Any]


@dataclass(frozen=True)
class NodeKind:
    """With `identify`, each node has the MARKER and what its key implies, even as a placeholder.

    Kinds that share a label are told apart by `noun`, the first part of their keys. One of them
    takes every node `unless` its key has another's noun.

    In a `family`, each node has just one of several labels, which the third part of its key
    names. `label` is then all of them, joined by `|` as Cypher matches them.
    """

    label: LiteralString
    key: LiteralString
    times: tuple[LiteralString, ...]  # properties that Neo4j stores as datetimes
    identify: Callable[[str], Identified | None] | None = None
    text: LiteralString = "summary"  # the property that may be long
    noun: LiteralString | None = None
    unless: tuple[LiteralString, ...] = ()
    family: tuple[LiteralString, ...] = ()
    usual: tuple[LiteralString, ...] = ()  # properties that are sent as columns, which is faster

    def by_label(self, wanted: Collection[str]) -> "list[tuple[NodeKind, Collection[str]]]":
        """The keys under each label whose index has them. No group is empty."""
        if not self.family:
            return [(self, wanted)] if wanted else []
        groups: dict[str, list[str]] = {}
        for key in wanted:
            groups.setdefault("".join(key.split(":")[2:3]), []).append(key)
        return [
            (replace(self, label=label, family=()), groups[label])
            for label in self.family
            if label in groups
        ]

    def labels(self, key: str) -> list[str]:
        known = self.identify and self.identify(key)
        implied = {known.label} if known and known.label else set()
        return sorted(implied if self.family else {self.label, *implied})

    def placeholder(self, key: str) -> dict[str, Any]:
        known = self.identify and self.identify(key)
        return {self.key: key, "placeholder": True} | (known.properties if known else {})


@dataclass(frozen=True)
class EdgeKind:
    types: tuple[LiteralString, ...]
    key: LiteralString
    times: tuple[LiteralString, ...]
    ends: NodeKind
    text: LiteralString = "context"
    usual: tuple[LiteralString, ...] = ()


Kind = NodeKind | EdgeKind


@dataclass(slots=True)
class Element:
    """The node or edge that one row owns. No property is None, and `tenant_id` is among them."""

    properties: dict[str, Any]
    edge: tuple[str, str, str] | None = None  # type, source key, target key
    labels: list[str] | None = None  # all of them, sorted, where the key does not imply them
    attached: "dict[str, Element] | None" = None  # the edges that a node's row owns too, by key

    @property
    def shape(self) -> tuple[str, str, str] | list[str] | None:
        return self.edge or self.labels

    def owned(self, key: str) -> "dict[str, Element]":
        """Itself under this key, and what is attached to it."""
        return {key: self, **self.attached} if self.attached else {key: self}


class Place(NamedTuple):
    """Where a bad row would have shown, as far as it can be read."""

    flow: str | None = None
    outcomes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Table:
    """A table and its projection, into one kind of node or into some kinds of edge.

    `project` raises BadRecord for a bad row.
    """

    name: str
    key: tuple[str, ...]
    columns: Mapping[str, ColumnType]
    required: tuple[str, ...]
    kinds: tuple[Kind, ...]
    project: Callable[[Row], Element]
    place: Callable[[Row], Place] = lambda _: Place()
    key_prefix: str | None = None  # the first part of a key of several columns
    # The inverse of `project`, as far as the graph shows the row.
    row_of: Callable[[Element], Row] = lambda element: element.properties
    # The edges that a node's references make. Each is keyed by the row's key and its own type.
    attached: EdgeKind | None = None
    # A record without this column is from before it was captured, and Postgres is asked instead.
    must_be_sent: str | None = None

    @property
    def all_kinds(self) -> tuple[Kind, ...]:
        return (*self.kinds, self.attached) if self.attached else self.kinds

    def attached_keys(self, key: str) -> list[str]:
        return [f"{key}:{type_}" for type_ in self.attached.types] if self.attached else []

    def row_key(self, key: str) -> str:
        """The key of the row that owns this node or edge."""
        if self.attached and key.count(":") > len(self.key):
            row, _, type_ = key.rpartition(":")
            if type_ in self.attached.types:
                return row
        return key

    def element(self, row: Row) -> Element:
        """The projection, with the properties that the mapping adds."""
        element = self.project(row)
        extras = extras_of(row)
        for name, value in extras.items():
            if type(value) is Unreadable:
                raise value.error(name)
            if value is not None:
                element.properties[name] = value
        if extras and size_of(extras.values()) > ROW_CHARACTERS:
            raise BadRecord(
                "too-large", f"The properties are over the limit of {ROW_CHARACTERS:,} characters."
            )
        return element

    def key_of(self, row: Row) -> str | None:
        """The key as text, from a row that may be bad in other ways."""
        if self.key_prefix is None:
            return _text(row.get(self.key[0]))
        parts = [text for column in self.key if (text := _text(row.get(column))) is not None]
        return keys.join(self.key_prefix, *parts) if len(parts) == len(self.key) else None

    def key_values(self, key: str) -> list[str] | None:
        """The inverse of `key_of`, or None if no row can have this key."""
        if self.key_prefix is None:
            return [key]
        parts = keys.split(key, 1 + len(self.key))
        return parts[1:] if parts and parts[0] == self.key_prefix else None


def _text(value: object) -> str | None:
    if type(value) is str:
        return value
    return str(value) if type(value) is int else None
