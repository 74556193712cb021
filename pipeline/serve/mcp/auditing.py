"""Asks a question for an agent, whose context has room for only so much."""

from typing import Any

from pydantic import ValidationError

from pipeline.audit import Auditor
from pipeline.audit.across.paging import Page
from pipeline.audit.contract import Answer, Honest
from pipeline.audit.questions import Question
from pipeline.errors import BadInput
from pipeline.memory.raw import REPLY_CHARACTERS
from pipeline.text import problems

_EDGES = 500


def ask(question: type[Question], auditor: Auditor, arguments: dict[str, Any]) -> Honest:
    # Clients send a blank for what they mean to leave out.
    given = {name: one for name, one in arguments.items() if str(one).strip()}
    try:
        asked = question.model_validate(given)
    except ValidationError as error:
        raise BadInput(problems(error.errors())) from None
    # A smaller walk or page gives an answer that hangs together, which a cut one would not.
    edges = _EDGES
    while isinstance(answer := asked.ask(auditor, edges), Answer | Page):
        size = len(answer.model_dump_json())
        if size <= REPLY_CHARACTERS:
            break
        if isinstance(answer, Page):
            if (items := len(getattr(answer, answer.listed))) <= 1:
                break
            fitting = max(items * REPLY_CHARACTERS * 3 // (4 * size), 1)
            asked = asked.model_copy(update={"limit": fitting})
        elif edges < 10:
            break
        else:
            edges = min(edges, max(len(answer.edges), len(answer.subgraph_nodes))) // 2 + 1
        if answer.caught_up is False:  # it has waited once
            asked = asked.model_copy(update={"wait": 0})
    return answer
