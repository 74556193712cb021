"""What only a cluster or a login provider shows, on a single server: neither can be had here."""

import logging
import re
import struct
from contextlib import suppress
from urllib.parse import urlsplit

import neo4j
import pytest

from pipeline.bookkeeping.freshness import reading_fresh
from pipeline.errors import CannotRun, TryLater
from pipeline.graph.connection import Graph, Refused, scalar
from tests.support.proxy import Proxy
from tests.support.waiting import until

EXPIRED = "Neo.ClientError.Security.AuthorizationExpired"


class Failing(Proxy):
    """Puts a Bolt FAILURE in the place of the next empty SUCCESS, which answers a BEGIN."""

    def __init__(self, rig):
        super().__init__(urlsplit(rig.env["NEO4J_URI"]).port)
        self.uri, self.codes = f"bolt://127.0.0.1:{self.port}", []

    def _replies(self, client, server, *_):
        with suppress(OSError):
            while data := server.recv(65536):
                if self.codes and data == b"\x00\x03\xb1\x70\xa0\x00\x00":
                    data = failure(self.codes.pop())
                client.sendall(data)


def failure(code):
    fields = {"code": code, "neo4j_code": code, "message": "No.", "gql_status": "42NFF"}
    texts = (text.encode() for pair in fields.items() for text in pair)
    message = b"\xb1\x7f\xa4" + b"".join(bytes([0xD0, len(text)]) + text for text in texts)
    return struct.pack(">H", len(message)) + message + b"\0\0"


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        (EXPIRED, TryLater),
        ("Neo.TransientError.Security.AuthProviderTimeout", TryLater),
        ("Neo.TransientError.Security.AuthProviderFailed", TryLater),
        ("Neo.ClientError.Security.AuthenticationRateLimit", TryLater),
        ("Neo.ClientError.Security.Forbidden", CannotRun),
    ],
)
def test_only_a_refusal_that_will_last_needs_a_person(shared, code, kind):
    with Failing(shared) as proxy:
        settings = shared.settings.model_copy(update={"neo4j_uri": proxy.uri})
        with Graph(settings) as graph:
            graph.read("RETURN 1")
            proxy.codes.append(code)
            with pytest.raises(kind):
                graph.read("RETURN 1")
            assert graph.read("RETURN 1 AS one") == [{"one": 1}]


def test_a_worker_outlasts_a_login_that_expires(live):
    with Failing(live) as proxy:
        worker = live.start_worker(NEO4J_URI=proxy.uri)
        worker.says("projecting")
        proxy.codes += [EXPIRED] * 3
        until(lambda: not proxy.codes or worker.poll() is not None)
        live.fill(8)
        live.converges()
        worker.stop()
    assert live.letters() == []


@pytest.fixture
def routed(shared):
    """With neo4j:// the driver sends a READ transaction to any member, and others to the leader."""
    uri = shared.env["NEO4J_URI"].replace("bolt:", "neo4j:")
    with Graph(shared.settings.model_copy(update={"neo4j_uri": uri})) as graph:
        yield graph


def begun(caplog):
    """Each transaction's mode and bookmarks, as they were sent."""
    sent = [line for line in caplog.messages if "C: BEGIN" in line]
    return [("'mode': 'r'" in line, re.findall(r"FB:[^']+", line)) for line in sent]


def test_a_member_reads_only_once_it_has_what_another_process_has_seen(shared, routed, caplog):
    env = shared.env
    login = env["NEO4J_USERNAME"], env["NEO4J_PASSWORD"]

    def sent_the_last_commits_bookmark():
        """The worker's marks are commits too, so it may take another try."""
        with other.session() as session:
            session.run("CREATE (n:Passing) DELETE n").consume()
            committed = list(session.last_bookmarks().raw_values)
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "neo4j"):
            routed.read("RETURN 1")
        return begun(caplog) == [(True, committed)]

    with neo4j.GraphDatabase.driver(env["NEO4J_URI"], auth=login) as other:
        until(sent_the_last_commits_bookmark, timeout=10)
    with pytest.raises(Refused, match="read access mode"):
        routed.read("CREATE (:Passing)")


def test_a_claim_is_the_leaders_and_the_answer_waits_for_it(routed, caplog):
    with caplog.at_level(logging.DEBUG, "neo4j"), reading_fresh(routed) as (_, tx):
        scalar(tx, "RETURN 1")
    (claim_from_any_member, _), (answer_is_read_only, bookmarks) = begun(caplog)
    assert (claim_from_any_member, answer_is_read_only, len(bookmarks)) == (False, True, 1)
