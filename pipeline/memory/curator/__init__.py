"""The only writer of memory. It writes rows, and the workers project them."""

from pipeline.memory.curator.base import WRITES, Stored
from pipeline.memory.curator.beliefs import BeliefCalls
from pipeline.memory.curator.conversations import ConversationCalls
from pipeline.memory.curator.entities import EntityCalls
from pipeline.memory.curator.reasoning import ReasoningCalls
from pipeline.memory.curator.upkeep import UpkeepCalls

__all__ = ["WRITES", "Curator", "Stored"]


class Curator(ConversationCalls, EntityCalls, BeliefCalls, ReasoningCalls, UpkeepCalls):
    """One tenant's writes. Each call is one transaction, and safe to repeat."""
