"""What a projection declares. Writing, verifying and repairing work from this alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, LiteralString, NamedTuple

from pipeline.changes.mapping import Row, extras_of
from pipeline.changes.values import Unreadable
from pipeline.projections import keys

ColumnType = Literal["id", "text", "json", "time", "list"]

# Under any label but Outcome, only a node with this property is ours.
MARKER: LiteralString = "_lineage"


class Identified(NamedTuple):
    """What a node's key alone says of it."""

    label: str
    properties: dict[str, Any]


@dataclass(frozen=True)
class NodeKind:
    """With `identify`, each node has a second label and the MARKER, even as a placeholder."""

    label: LiteralString
    key: LiteralString
    times: tuple[LiteralString, ...]  # properties that Neo4j stores as datetimes
    identify: Callable[[str], Identified | None] | None = None
    text: LiteralString = "summary"  # the property that may be long

    def labels(self, key: str) -> list[str]:
        known = self.identify and self.identify(key)
        return sorted([self.label, known.label]) if known else [self.label]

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


Kind = NodeKind | EdgeKind


@dataclass(slots=True)
class Element:
    """The node or edge that one row owns. No property is None, and `tenant_id` is among them."""

    properties: dict[str, Any]
    edge: tuple[str, str, str] | None = None  # type, source key, target key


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

    def element(self, row: Row) -> Element:
        """The projection, with the properties that the mapping adds."""
        element = self.project(row)
        for name, value in extras_of(row).items():
            if type(value) is Unreadable:
                raise value.error(name)
            if value is not None:
                element.properties[name] = value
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
