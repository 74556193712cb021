"""Who is asking, and whether they may ask now."""

import math
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from fastapi import HTTPException, Request
from limits import RateLimitItem, RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter

from pipeline.postgres import tokens
from pipeline.postgres.connection import Connection
from pipeline.postgres.tokens import Token
from pipeline.serve.guard import CALLER
from pipeline.settings import Settings
from pipeline.settings.roles import Role

AT_ONCE = 8  # for one tenant, so that its slow questions leave threads for the others

_SECRET = re.compile(r"lin_[\w-]{1,100}", re.ASCII)


class Access:
    def __init__(
        self, settings: Settings, lend: Callable[[], AbstractContextManager[Connection]]
    ) -> None:
        self._pipeline = settings.name
        self._lend = lend
        self._rate = RateLimitItemPerMinute(settings.rate_limit)
        self._limiter = MovingWindowRateLimiter(MemoryStorage())
        self._running: Counter[str] = Counter()
        self._paid_until: dict[str, float] = {}
        self._lock = threading.Lock()

    def bearer(self, request: Request) -> Token:
        address = request.client.host if request.client else ""
        setattr(request.state, CALLER, (None, None))
        token = self.authorized(request.headers.get("authorization", ""), address)
        setattr(request.state, CALLER, (token.tenant_id, token.id))
        return token

    def authorized(self, header: str, address: str) -> Token:
        scheme, _, secret = header.partition(" ")
        return self.identify(secret.strip() if scheme.lower() == "bearer" else None, address)

    def identify(self, secret: str | None, address: str) -> Token:
        """Postgres is asked each time, so a revocation holds at once."""
        token = None
        if secret and _SECRET.fullmatch(secret):
            with self._lend() as postgres:
                token = tokens.find_active(postgres, self._pipeline, secret)
        if token and token.role == Role.recorder:
            self._pace(token.id)
        else:
            self._count(self._rate, token.id if token else address)
        if token is None:
            raise HTTPException(
                401,
                "Send an active token as `Authorization: Bearer …`. "
                "`lineage token create` makes one.",
                {"WWW-Authenticate": "Bearer"},
            )
        return token

    def require(self, token: Token, role: Role) -> None:
        if token.role != role:
            raise HTTPException(
                403, f"Only the {role.title_and_agent} may do this, and not the {token.role}."
            )

    @contextmanager
    def admit(self, token: Token, role: Role) -> Iterator[None]:
        self.require(token, role)
        with self._turn(token.tenant_id):
            yield

    def admit_without_token(self, tenant: str) -> AbstractContextManager[None]:
        """For the bridge, whose clients share the limits of one token."""
        self._count(self._rate, "bridge")
        return self._turn(tenant)

    @contextmanager
    def _turn(self, tenant: str) -> Iterator[None]:
        with self._lock:
            if self._running[tenant] >= AT_ONCE:
                message = f"The limit is {AT_ONCE} requests at a time for each tenant."
                raise HTTPException(429, message, {"Retry-After": "1"})
            self._running[tenant] += 1
        try:
            yield
        finally:
            with self._lock:
                self._running[tenant] -= 1

    def _pace(self, token_id: str) -> None:
        """An exporter that is told to wait long drops its batch, so room comes back evenly."""
        now, cost = time.monotonic(), 60 / self._rate.amount
        with self._lock:
            until = max(self._paid_until.get(token_id, now), now) + cost
            if until - now > 60 + cost / 2:
                message = f"The limit is {self._rate.amount:,} requests a minute."
                raise HTTPException(429, message, {"Retry-After": "1"})
            self._paid_until[token_id] = until

    def _count(self, rate: RateLimitItem, who: str) -> None:
        if not self._limiter.hit(rate, who):
            wait = self._limiter.get_window_stats(rate, who).reset_time - time.time()
            raise HTTPException(
                429,
                f"The limit is {rate.amount:,} requests a minute.",
                {"Retry-After": str(max(math.ceil(wait), 1))},
            )
