"""The Cypher that this process sends, and what Neo4j thinks of it."""

from contextlib import contextmanager
from copy import deepcopy
from unittest import mock

import neo4j


@contextmanager
def queries_sent():
    """Each query, with its last parameters."""
    sent = {}

    def run(tx, query, parameters, real=neo4j.Transaction.run):
        sent[query] = deepcopy(parameters)
        return real(tx, query, parameters)

    with mock.patch.object(neo4j.Transaction, "run", run):
        yield sent


def deprecations(rig, sent):
    """What the server calls deprecated in these queries."""
    assert sent
    login = rig.env["NEO4J_USERNAME"], rig.env["NEO4J_PASSWORD"]
    with (
        neo4j.GraphDatabase.driver(rig.env["NEO4J_URI"], auth=login) as driver,
        driver.session() as session,
    ):
        return {
            status.status_description
            for query, given in sent.items()
            for status in session.run(f"EXPLAIN {query}", given).consume().gql_status_objects
            if status.raw_classification == "DEPRECATION"
        }
