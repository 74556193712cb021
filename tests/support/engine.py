"""A worker's fold and commit on a real graph, fed by hand."""

from pipeline.graph.connection import Refused, TooMuch
from pipeline.telemetry.health import Pulse
from pipeline.worker.run.assembly import writing


class Engine:
    def __init__(self, settings, mapping, graph, identity):
        parts = writing(settings, mapping, graph, identity, settings.log, Pulse())
        self.fold, self.committer = parts

    def apply(self, records, start):
        self.committer.next_batch()
        try:
            return self.committer.commit(self.fold(records, start))
        except (Refused, TooMuch) as error:
            return self.committer.commit_in_halves(records, start, error)

    def apply_together(self, parts):
        batches = [self.fold(*part) for part in parts]
        done = self.committer.commit_together(batches)
        return [batch.checkpoint for batch in batches] if done else None
