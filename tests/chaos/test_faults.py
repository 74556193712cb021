"""Every fault in every phase. CHAOS_ROUNDS runs that many rounds, from CHAOS_SEED on."""

import itertools
import os

import pytest

from tests.chaos.round import FAULTS, PHASES, Round

pytestmark = pytest.mark.extra

COMBINATIONS = list(itertools.product(FAULTS, PHASES))
A_FEW = [
    COMBINATIONS.index(("kill-between-commits", "streaming")),
    COMBINATIONS.index(("freeze", "streaming")),
    COMBINATIONS.index(("restart-connect", "snapshot")),  # with memory
    COMBINATIONS.index(("cut-during-commit", "rebuild-from-nothing")),
]
FIRST = int(os.environ.get("CHAOS_SEED", "0"))
SEEDS = (
    range(FIRST, FIRST + int(os.environ["CHAOS_ROUNDS"])) if "CHAOS_ROUNDS" in os.environ else A_FEW
)
ROUNDS = [(*COMBINATIONS[seed % len(COMBINATIONS)], seed) for seed in SEEDS]


def has_memory(fault, phase, seed):
    """Every other fault, every other phase, and each pair on every other pass."""
    passes = seed // len(COMBINATIONS)
    return (list(FAULTS).index(fault) + PHASES.index(phase) + passes) % 2 == 1


@pytest.mark.parametrize(("fault", "phase", "seed"), ROUNDS)
def test_the_graph_and_history_equal_postgres_after(bare, fault, phase, seed):
    with Round(bare, phase, seed, has_memory(fault, phase, seed)) as round:
        if seed % 3 == 2:
            # After an erasure a replay reads old rows from Postgres, and so meets no dead letter.
            round.add_agents(expires=fault != "dead-letters-unwritable")
        FAULTS[fault](round)
        assert round.struck_in_phase
        if round.agents:
            round.agents.refund()
        round.write_on()
        round.load.stop()
        if round.rebuild:
            # It may have been killed, or lost a service. Then the workers finish it.
            if round.rebuild.wait(120) == 1 and round.bad_rows:
                assert "Findings: 1 unprojectable.\n" in round.rebuild.log
                assert f"unprojectable row {round.bad_rows[0]}" in round.rebuild.log
            else:
                assert round.rebuild.returncode in (0, 2, -9), round.rebuild.log
            assert "Traceback" not in round.rebuild.log
        if round.agents:
            round.agents.settle()
        bare.converges()
        round.witness.assert_history_agrees()
        live = bare.digests()
        assert bool(bare.cypher("MATCH (n:LineageMemory) RETURN n LIMIT 1")) == round.has_memory

        bare.ok("replay", "--from", "earliest", "--wipe", "--yes")
        bare.converges()
        assert bare.digests() == live
        if round.agents:
            round.agents.assert_all_is_well()

        for worker in round.workers:
            assert worker.poll() is None, worker.log
            worker.terminate()
        assert [worker.wait(60) for worker in round.workers] == [0] * len(round.workers)
        assert [letter["key"] for letter in bare.letters("--state", "all")] == round.bad_rows
        assert bool(bare.consume(bare.letter_topic)) == bool(round.bad_rows)

        bare.wipe_neo4j()
        assert bare.digests("rebuild") == live
