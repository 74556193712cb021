"""Which order or customer an outcome was about, for a rule with `same`."""

from collections.abc import Collection
from typing import Any, NamedTuple

from pipeline.audit.contract import Node
from pipeline.audit.reading import Reading
from pipeline.record.values import MOST, as_key, as_value, stands_out
from pipeline.spans.dataflow.fingerprints import Fingerprints
from pipeline.spans.dataflow.lookup import Lookup


class Value(NamedTuple):
    print: int  # its fingerprint, since of a span nothing else is kept
    stands_out: bool  # whether it would be known for an identifier under any key


class Subject(NamedTuple):
    named: set[Value]  # under the key that the rule names
    lone: set[Value]  # in an argument that came without its name
    held: set[int]  # anywhere in its arguments or result
    is_known: bool  # whether its arguments named anything, and all its identifiers are kept

    def is_about(self, value: Value) -> bool | None:
        """What it was asked about counts, whatever else its result mentions."""
        if self.named:
            return any(one.print == value.print for one in self.named)
        return value.print in self.held or (False if self.is_known and value.stands_out else None)


def subjects(reading: Reading, nodes: Collection[Node], key: str) -> dict[str, Subject]:
    """From a mapped property, else from the payload, else from a span's arguments."""
    unsaid = [node for node in nodes if key not in node.properties]
    prints, payloads, clues = Fingerprints(b""), {}, {}
    if unsaid and reading.settings.has_postgres:
        lookup = Lookup(reading.postgres, reading.tenant)
        prints = lookup.prints
        payloads = reading.payloads.facts([node.outcome_id for node in unsaid], [key])
        clues = lookup.of_flows({node.correlation_id for node in unsaid if node.correlation_id})

    def subject(node: Node) -> Subject:
        said: Any = node.properties.get(key, payloads.get(node.outcome_id, [None])[0])
        texts = filter(None, map(as_value, said if isinstance(said, list) else [said]))
        named = {Value(prints[text], stands_out(text)) for text in texts}
        if named or not (clue := clues.get(node.outcome_id)):
            return Subject(named, set(), set(), False)
        named, lone = (
            {Value(value, out) for own, value, out in clue.named if own == prints[name]}
            for name in (as_key(key), "")
        )
        return Subject(
            named, lone, clue.identifiers, bool(clue.took) and len(clue.gave) < MOST // 2
        )

    return {node.outcome_id: subject(node) for node in nodes}
