"""What the checks find."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from psycopg.errors import InsufficientPrivilege
from pydantic import BaseModel, Field, computed_field

from pipeline.errors import CannotRun, TryLater
from pipeline.stream.security import KafkaRefused


class Finding(BaseModel):
    level: Literal["problem", "warning"]
    check: str
    message: str  # what is wrong, and how to mend it


class Checkup(BaseModel):
    asked: list[str] = []  # the services that answered
    findings: list[Finding] = []
    unreachable: list[str] = []
    losses: list[str] = Field([], exclude=True)  # the findings for which setup refuses

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not self.unreachable and all(found.level == "warning" for found in self.findings)

    def problem(self, check: str, message: str) -> None:
        self._add(Finding(level="problem", check=check, message=message))

    def warning(self, check: str, message: str) -> None:
        self._add(Finding(level="warning", check=check, message=message))

    def loss(self, check: str, message: str) -> None:
        """A problem by which changes never reach the graph."""
        self.problem(check, message)
        if message not in self.losses:
            self.losses.append(message)

    def _add(self, finding: Finding) -> None:
        if all(finding.message != known.message for known in self.findings):
            self.findings.append(finding)

    @contextmanager
    def checking(self, check: str) -> Iterator[None]:
        """What would stop another command is a finding here, and the next check goes on."""
        try:
            yield
        except KafkaRefused:
            raise  # the next check would fail alike
        except CannotRun as error:
            self.problem(check, str(error))
        except InsufficientPrivilege as error:
            message = error.diag.message_primary
            self.problem("privileges", f"Postgres says: {message}. Grant that, and check again.")

    @contextmanager
    def asking(self, service: str) -> Iterator[None]:
        try:
            yield
        except (CannotRun, TryLater) as error:
            self.unreachable.append(str(error))
        else:
            self.asked.append(service)
