"""Checks of the topics, and of the last records in them."""

import re

from pipeline.changes.mapping import ColumnMapping
from pipeline.doctor.findings import Checkup
from pipeline.postgres.connection import connect
from pipeline.postgres.source import SourceTable
from pipeline.projections import doubts
from pipeline.provision import sampling
from pipeline.provision.external import require_topics
from pipeline.settings import Settings
from pipeline.stream.cluster import Cluster, Topic

_DAY_MILLISECONDS = 24 * 60 * 60 * 1000
_SHORT_DAYS = 7
_KEEPS_COPY_ROWS = (3, 7)


def check(
    found: Checkup, settings: Settings, mapping: ColumnMapping, tables: list[SourceTable]
) -> Topic | None:
    """Returns the log, if all its topics exist."""
    cluster, log = Cluster(settings), None
    if cluster.topic(settings.dead_letter_topic) is None:
        found.problem(
            "topic", f"Kafka has no topic {settings.dead_letter_topic}. Run `lineage setup`."
        )
    with found.checking("topic"):
        log = cluster.changes()
    if log is None:
        return None
    cluster.require_worker_rights()
    for topic in sorted(settings.topics) or [settings.changes_topic]:
        _retention(found, settings, topic, cluster.topic_config(topic))
    with found.checking("records"):
        sampled = sampling.sample(settings, mapping, cluster)
        for topic, sample in sampled.items():
            if sample.unreadable:
                found.problem("records", sampling.unreadable(topic, sample.unreadable))
            for name in sorted(sample.doubtful):
                found.warning(
                    "null-default", f"{topic}: {doubts.explain(name, settings.has_postgres)}"
                )
            for version in sorted(sample.versions):
                check_version(found, version)
        if settings.external and tables:
            with connect(settings) as postgres:
                sampling.require_right_units(postgres, tables, sampled.values())
    if settings.external:
        with found.checking("topic"):
            require_topics(settings, mapping, [source.table.name for source in tables])
    return log


def check_version(found: Checkup, version: str) -> None:
    numbers = re.match(r"(\d{1,9})\.(\d{1,9})", version)
    if numbers and tuple(map(int, numbers.groups())) < _KEEPS_COPY_ROWS:
        found.warning(
            "debezium-version",
            f"Debezium {version[:40]} can skip the rest of a COPY's rows if it restarts midway. "
            "Upgrade to 3.7, and until then run `lineage verify --repair` after a bulk load.",
        )


def _retention(found: Checkup, settings: Settings, topic: str, config: dict[str, str]) -> None:
    policy, milliseconds = config["cleanup.policy"], int(config["retention.ms"])
    otherwise = "filled in from Postgres" if settings.has_postgres else "lost, without Postgres"
    if "compact" in policy and not settings.external:
        found.problem(
            "retention",
            f"{topic} is compacted, so it refuses truncates, which have no key, and loses repair "
            "marks. Set cleanup.policy=delete.",
        )
    elif "compact" in policy:
        found.warning(
            "retention",
            f"{topic} is compacted, so a replay can lack old deletes and large unchanged values. "
            f"These are {otherwise}. Ask its owners for cleanup.policy=delete with long retention.",
        )
    elif milliseconds < 0 and not settings.external:
        found.warning(
            "retention", f"{topic} keeps records for ever, deleted rows too. Set retention.ms."
        )
    elif 0 <= milliseconds < _SHORT_DAYS * _DAY_MILLISECONDS or int(config["retention.bytes"]) >= 0:
        found.warning(
            "retention",
            f"{topic} may keep less than {_SHORT_DAYS} days. What a longer outage or a replay "
            f"misses is {otherwise}. Raise retention.ms and retention.bytes.",
        )
