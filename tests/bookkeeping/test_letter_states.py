from dataclasses import replace

from pipeline.bookkeeping import letters
from pipeline.bookkeeping.letter_states import LetterStates
from pipeline.bookkeeping.letters import Letter
from pipeline.graph.connection import Graph
from pipeline.projections.edits import short_id

LETTERS = {
    "open": Letter("1", "bad-value", "another reason", 5, tenant="a"),
    "dismissed": Letter("2", "bad-value", "why", 5, tenant="a"),
    "erased": Letter("3", "bad-value", "why", 5, tenant="b"),
}
STATES = LetterStates([("1", "why"), ("2", "why"), (f"gone:{short_id('all', 'b', None)}", "9")])


def test_a_letter_is_open_unless_dismissed_for_its_present_reason_or_erased():
    assert [STATES.of(letter) for letter in LETTERS.values()] == [*LETTERS]
    assert STATES.of(replace(LETTERS["dismissed"], state="resolved")) == "resolved"
    assert STATES.of(replace(LETTERS["erased"], failed_at=10)) == "open"


def test_the_count_goes_by_the_same_rule(neo):
    with Graph(neo.settings) as graph:
        graph.write(lambda tx: letters.record(tx, LETTERS.values()))
        each = STATES, LetterStates([("2", "why")]), LetterStates()
        assert [states.count_open(graph) for states in each] == [1, 2, 3]
