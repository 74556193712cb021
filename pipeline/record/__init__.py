"""Writing lineage rows from an application. This needs Postgres and nothing else."""

from pipeline.record.outcomes import Cause, Outcome, Relation
from pipeline.record.recorder import AsyncRecorder, Recorder
from pipeline.record.steps import Step

__all__ = ["AsyncRecorder", "Cause", "Outcome", "Recorder", "Relation", "Step"]
