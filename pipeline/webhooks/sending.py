"""Delivers one webhook's messages. Each has a thread, so a dead receiver delays no other."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

import httpx

from pipeline.errors import CannotRun, PipelineError
from pipeline.postgres.connection import Connection
from pipeline.settings.entries import Mistake
from pipeline.settings.webhooks import Webhook
from pipeline.telemetry import metrics
from pipeline.telemetry.logs import log
from pipeline.webhooks import messages, outbox

Lend = Callable[[], AbstractContextManager[Connection]]

_SECONDS = 15  # for a receiver to answer
_LONGEST_PAUSE, _LONGEST_ASKED = 30, 600
_IDLE = 1  # after which a retry may be due


class Refusal(NamedTuple):
    why: str  # without the address, which may be a secret
    is_down: bool = True  # then other messages would fare no better
    retry_after: int = 0


class Receiver:
    def __init__(self, hook: Webhook) -> None:
        self.hook = hook
        try:
            self._url, self._key = hook.address(), hook.key()
        except Mistake as wrong:
            raise CannotRun(f"The {wrong.key} of the webhook {hook.name} {wrong}.") from None
        self._client = httpx.Client(timeout=_SECONDS, headers={"user-agent": "lineage-pipeline"})

    def send(self, id_: str, body: str) -> Refusal | None:
        """A redirect is not followed, and the reply's body is not read."""
        headers = messages.headers(self._key, id_, body)
        try:
            with self._client.stream("POST", self._url, content=body, headers=headers) as reply:
                status, asked = reply.status_code, reply.headers.get("retry-after", "")
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            return Refusal("an untrusted certificate" if untrusted else type(error).__name__)
        if 200 <= status < 300:
            return None
        after = int(asked[:9]) if asked.isascii() and asked.isdecimal() else 0
        return Refusal(f"HTTP {status}", status in (429, 502, 503, 504), min(after, _LONGEST_ASKED))


def deliver(
    receiver: Receiver, pipeline: str, lend: Lend, news: threading.Event, stop: threading.Event
) -> None:
    """Until `stop` is set. `news` is set when the outbox may have more."""
    hook, misses = receiver.hook, 0
    while not stop.is_set():
        news.clear()
        try:
            with lend() as postgres:
                message = outbox.next_for(postgres, pipeline, hook.name)
            if message is None:
                news.wait(_IDLE)
                continue
            # The operator may have taken its tenant off the list since.
            wanted = hook.wants(message.tenant_id, message.event)
            refusal = receiver.send(message.id, message.body) if wanted else None
            with lend() as postgres:
                if refusal:
                    outbox.retry_later(postgres, message, refusal.why)
                else:
                    outbox.remove(postgres, message)
        except PipelineError:  # the watcher meets the same, and reports it
            stop.wait(1)
            continue
        metrics.WEBHOOK_ATTEMPTS.labels(hook.name, "failed" if refusal else "delivered").inc(wanted)
        if refusal:
            log.warning("a webhook was not accepted", webhook=hook.name, why=refusal.why)
        misses = misses + 1 if refusal and refusal.is_down else 0
        if refusal and misses:
            stop.wait(max(min(2 ** min(misses - 1, 10), _LONGEST_PAUSE), refusal.retry_after))
