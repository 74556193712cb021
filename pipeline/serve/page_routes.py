"""What only the page asks. These routes change with it, so they are not under /v1."""

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from pipeline.audit import Auditor
from pipeline.audit.across.activity import Activity
from pipeline.audit.across.failed import Failed, Failing
from pipeline.audit.across.paging import Period
from pipeline.audit.flow.story import QUERIES, Story, Viewing
from pipeline.audit.questions import Across, Question
from pipeline.projections.configuration import properties_of
from pipeline.projections.lineage import OUTCOMES
from pipeline.serve.routes import MAX_EDGES, Caller, add_question
from pipeline.settings import Settings
from pipeline.settings.roles import Role
from pipeline.settings.rules import GOVERNED

router = APIRouter(prefix="/page", include_in_schema=False)


class TellStory(Question, Viewing):
    name = "story"
    answer = Story

    def ask(self, auditor: Auditor, max_edges: int = MAX_EDGES) -> Story:
        return auditor.story(self, max_edges, self.wait)


class CountFlows(Across, Period):
    name = "activity"
    answer = Activity


class ListFailed(Across, Failing):
    name = "failed"
    answer = Failed


class Session(BaseModel):
    tenant_id: str
    rules: list[str]
    properties: list[str] = Field(description="Those that the mapping adds to outcomes.")
    story_seconds: float = Field(description="How long the server tries.")
    scan_seconds: float


QUESTIONS: tuple[type[Question], ...] = TellStory, CountFlows, ListFailed
for _question in QUESTIONS:
    add_question(router, _question)


@router.get("/session")
def session(request: Request, caller: Caller) -> Session:
    """It takes no turn, so that a tenant's slow questions keep nobody from signing in."""
    request.state.access.require(caller, Role.auditor)
    settings: Settings = request.state.settings
    return Session(
        tenant_id=caller.tenant_id,
        rules=[*(rule.name for rule in settings.rules), GOVERNED],
        properties=[*properties_of(settings, OUTCOMES)],
        story_seconds=QUERIES * settings.query_timeout,
        scan_seconds=settings.scan_timeout,
    )
