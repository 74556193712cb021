"""The official MCP client, behind blocking calls."""

import json
import sys
from contextlib import contextmanager

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client


class Agent:
    def __init__(self, portal, client):
        self.portal, self.client, self.called = portal, client, set()

    def tools(self):
        return {tool.name: tool for tool in self.portal.call(self.client.list_tools).tools}

    def raw(self, tool, /, **arguments):
        return self.portal.call(self.client.call_tool, tool, arguments)

    def __call__(self, tool, /, **arguments):
        """The first text, which is JSON for all but the deleting tools."""
        reply = self.raw(tool, **arguments)
        assert not reply.is_error, reply.content
        self.called.add(tool)
        self.trust, text = json.loads(reply.content[1].text), reply.content[0].text
        return text if "delete_" in tool else json.loads(text)

    def refused(self, tool, /, **arguments):
        reply = self.raw(tool, **arguments)
        assert reply.is_error, reply.content
        return reply.content[0].text


@contextmanager
def _connected(transport):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(transport)) as client,
    ):
        yield Agent(portal, client)


def over_stdio(rig, *flags, **env):
    command = ["-m", "pipeline", "mcp", *flags]
    server = StdioServerParameters(command=sys.executable, args=command, env=rig.env | env)
    return _connected(stdio_client(server, errlog=sys.__stderr__))


def listening(rig, transport, *flags, **env):
    process = rig.spawn("mcp", "--transport", transport, "--server-port", "0", *flags, **env)
    return process.says(r'http://127.0.0.1:[^"]+')


def over_http(url, token):
    headers = {"Authorization": f"Bearer {token}"}
    client = httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False)
    return _connected(streamable_http_client(url, http_client=client))


def over_sse(url, token):
    return _connected(sse_client(url, {"Authorization": f"Bearer {token}"}))
