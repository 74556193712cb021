"""Which order or customer an outcome was about, for a rule with `same`."""

from collections.abc import Collection
from typing import Any, NamedTuple

from pipeline.audit.contract import Node
from pipeline.audit.reading import Reading
from pipeline.record.values import as_key, as_value
from pipeline.spans.dataflow.fingerprints import Fingerprints
from pipeline.spans.dataflow.lookup import Lookup


class Subject(NamedTuple):
    """Fingerprints, since of a span nothing else is kept."""

    named: set[int]  # under the key that the rule names
    lone: set[int]  # in an argument that came without its name
    held: set[int]  # anywhere in its arguments or result
    was_told: bool  # whether its arguments named anything at all

    def is_about(self, value: int) -> bool | None:
        """What it was asked about counts, whatever else its result mentions."""
        if self.named:
            return value in self.named
        return value in self.held or (False if self.was_told else None)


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
        if (named := {prints[text] for text in texts}) or not (clue := clues.get(node.outcome_id)):
            return Subject(named, set(), set(), False)
        named, lone = ({v for k, v in clue.named if k == prints[n]} for n in (as_key(key), ""))
        return Subject(named, lone, clue.identifiers, bool(clue.took))

    return {node.outcome_id: subject(node) for node in nodes}
