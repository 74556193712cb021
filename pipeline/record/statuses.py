"""The usual words for how an outcome ended."""

import re
from collections.abc import Mapping
from typing import Literal

Result = Literal["success", "failure", "denial", "unfinished", "paused", "unknown"]

# These say that someone agreed, where other successes say only that a step ran.
APPROVING = frozenset({"approved", "approve", "accepted", "granted", "authorized", "authorised"})

_WORDS: dict[Result, str] = {
    "success": """success succeeded successful ok completed complete done allowed allow permit
        permitted pass passed""",
    "failure": """failure failed fail error errored exception crashed timeout timed_out timedout
        cancelled canceled aborted killed rolled_back""",
    "denial": """denied deny rejected reject blocked block forbidden refused refuse declined
        disallowed unauthorized unauthorised not_allowed not_approved""",
    # The SQL in schemas/sql lists these too.
    "unfinished": "started running pending in_progress processing queued waiting uncommitted",
    "paused": "interrupted paused suspended",
}
USUAL: dict[str, Result] = {
    word: result for result, words in _WORDS.items() for word in words.split()
} | dict.fromkeys(APPROVING, "success")


def word(status: str | None) -> str:
    """`Timed out` and `TIMED-OUT` are both `timed_out`."""
    return re.sub(r"[ -]", "_", (status or "").strip().casefold())


def result_of(status: str | None, results: Mapping[str, Result] = USUAL) -> Result:
    return results.get(word(status), "unknown")
