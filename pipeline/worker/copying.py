"""Copies bad records to the dead-letter topic, before their batch is written."""

import time
from dataclasses import replace

from confluent_kafka import Message

from pipeline.bookkeeping import letters
from pipeline.bookkeeping.checkpoints import Identity
from pipeline.bookkeeping.letters import Letter
from pipeline.graph.connection import Graph
from pipeline.projections.edits import Rejection, short_id
from pipeline.settings import Settings
from pipeline.stream.dead_letters import DeadLetterTopic, Failed
from pipeline.telemetry import metrics
from pipeline.telemetry.logs import log


class Copier:
    def __init__(self, settings: Settings, graph: Graph, identity: Identity) -> None:
        self._graph, self._identity = graph, identity
        self._dead_letters = DeadLetterTopic(settings)
        # By partition and offset, so that halving a batch copies each record once.
        self._copied: dict[tuple[int, int | None], tuple[int, int]] = {}

    def forget(self) -> None:
        self._copied.clear()

    def copy(self, failures: list[tuple[Message, Rejection]], lane: int) -> list[Letter]:
        """Copy the records to the dead-letter topic, unless an earlier pass has."""
        if not failures:
            return []
        drafts = [(record, self._letter(record, rejection, lane)) for record, rejection in failures]
        known = {old.id: old for old in letters.find(self._graph, ids=[d.id for _, d in drafts])}
        unsent = [
            Failed(record, draft.id, draft.code, draft.reason)
            for record, draft in drafts
            if (lane, draft.offset) not in self._copied and not _covers(known.get(draft.id), draft)
        ]
        for failed, place in zip(unsent, self._dead_letters.send(unsent), strict=True):
            self._copied[lane, failed.record.offset()] = place
            metrics.DEAD_LETTERS.labels(failed.code).inc()
            log.warning(
                "dead letter",
                id=failed.letter_id,
                reason=failed.code,  # the whole reason may quote the row
                topic=failed.record.topic(),
                partition=failed.record.partition(),
                offset=failed.record.offset(),
            )
        newest = {}
        for _, draft in drafts:
            if place_of_copy := self._copied.get((lane, draft.offset)):
                partition, offset = place_of_copy
                newest[draft.id] = replace(draft, copy_partition=partition, copy_offset=offset)
            else:
                old = known[draft.id]
                newest[draft.id] = replace(
                    old,
                    code=draft.code,
                    reason=draft.reason,
                    flow=draft.flow,
                    outcomes=draft.outcomes,
                )
        return list(newest.values())

    def _letter(self, record: Message, rejection: Rejection, lane: int) -> Letter:
        _, milliseconds = record.timestamp()
        failed_at = milliseconds * 1000 if 0 < milliseconds < 2**47 else time.time_ns() // 1000
        topic_id, partition, offset = self._identity.topic_id, record.partition(), record.offset()
        letter = Letter.of(rejection, failed_at)
        if rejection.key is None:
            letter = replace(letter, id=short_id(topic_id, lane, offset))
        return replace(
            letter, topic=record.topic(), topic_id=topic_id, partition=partition, offset=offset
        )


def _covers(old: Letter | None, new: Letter) -> bool:
    """Whether the old letter was made at the new one's record, or further on in the same log."""
    if old is None or old.offset is None or new.offset is None:
        return False
    return (old.topic_id, old.partition) == (new.topic_id, new.partition) and (
        old.offset >= new.offset
    )
