"""The journal's calls, with the names and parameters of mcp-neo4j-kg-memory 2.0.7."""

from pipeline.memory.journal.analytics import AnalyticsCalls, Projections
from pipeline.memory.journal.base import CALLS, Reply
from pipeline.memory.journal.describing import DescribingCalls
from pipeline.memory.journal.experience import ExperienceCalls
from pipeline.memory.journal.finding import FindingCalls
from pipeline.memory.journal.process import ProcessCalls

__all__ = ["CALLS", "Journal", "Projections", "Reply"]


class Journal(ProcessCalls, ExperienceCalls, FindingCalls, DescribingCalls, AnalyticsCalls):
    """One tenant's. A write is one Postgres transaction, and a read asks the graph."""
