"""What a request over HTTP or SSE has to pass: its host, its origin and its token."""

import re

from fastapi import HTTPException
from fastmcp import FastMCP
from fastmcp.server.auth import AccessToken
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from starlette.concurrency import run_in_threadpool
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from pipeline.errors import PipelineError
from pipeline.serve import failures
from pipeline.serve.access import Access
from pipeline.serve.guard import CALLER
from pipeline.settings import Settings
from pipeline.settings.roles import AGENTS, Role
from pipeline.telemetry.access import log_request


def guarded(
    server: FastMCP, settings: Settings, access: Access, role: Role | None
) -> tuple[ASGIApp, str]:
    """The app and its path. A `role`, like a tenant in the settings, admits only such tokens."""
    path = "/" + settings.neo4j_mcp_server_path.lstrip("/")
    origins = [origin.rstrip("/").lower() for origin in settings.neo4j_mcp_server_allow_origins]
    inner = (
        server.http_app(path, transport="sse")
        if settings.neo4j_transport == "sse"
        else server.http_app(path, stateless_http=True, json_response=True)
    )

    def admit(request: Request) -> AuthenticatedUser:
        origin = request.headers.get("origin")
        if origin is not None and not {origin.lower(), "*"}.intersection(origins):
            raise HTTPException(403, "NEO4J_MCP_SERVER_ALLOW_ORIGINS does not have this origin.")
        token = access.bearer(request)
        if token.role not in ([role] if role else AGENTS):
            raise HTTPException(403, f"This server has no tools for the {token.role}.")
        if settings.mcp_tenant not in (None, token.tenant_id):
            raise HTTPException(403, "This server is for another tenant.")
        # With this the library holds an SSE session to the token that opened it.
        claims = {"tenant": token.tenant_id}
        return AuthenticatedUser(
            AccessToken(token=token.id, client_id=token.id, scopes=[token.role], claims=claims)
        )

    async def gate(scope: Scope, receive: Receive, send: Send) -> None:
        answering: ASGIApp = inner
        if scope["type"] != "lifespan":
            if scope["path"].rstrip("/") == path.rstrip("/"):
                scope["path"] = path  # not every client follows a redirect
            try:
                scope["user"] = await run_in_threadpool(admit, Request(scope))
            except HTTPException as error:
                tenant, id_ = scope.get("state", {}).get(CALLER, (None, None))
                log_request("MCP", tenant, id_, {}, status=error.status_code)
                answering = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            except PipelineError as error:
                status, detail = failures.told(error)
                answering = JSONResponse({"detail": detail}, status)
        await answering(scope, receive, send)

    shared = CORSMiddleware(gate, origins, ["GET", "POST", "DELETE"], ["*"])
    # The check ignores ports, so one in the setting would match nothing.
    hosts = [re.sub(r":\d+$", "", host.lower()) for host in settings.neo4j_mcp_server_allowed_hosts]
    return TrustedHostMiddleware(shared, hosts, www_redirect=False), path
