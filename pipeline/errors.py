"""The kinds of failure. Each message says what is wrong and what to do, and holds no secret."""


class PipelineError(Exception):
    """A failure that the command line shows as one message, without a traceback."""


class CannotRun(PipelineError):
    """Waiting will not help: a person has to change something."""


class TryLater(PipelineError):
    """A service is away or busy. The data is not at fault, so nothing is dead-lettered."""


class BadRecord(PipelineError):
    """This record or row cannot be projected, however often it is tried.

    `code` comes from a fixed set and groups dead letters; the message is the plain reason.
    """

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class NotFound(PipelineError):
    """The tenant has no such thing. The message is the same if another tenant has."""


class BadInput(PipelineError):
    """A caller's request is wrong. The message names the field, and nothing was stored."""


class Forbidden(PipelineError):
    """The caller may not do this."""
