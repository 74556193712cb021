"""Checks of the topics, and of the last records in them."""

from pipeline.admin.doctor.findings import Checkup
from pipeline.admin.setup import sampling
from pipeline.admin.setup.external import require_topics
from pipeline.changes.mapping import ColumnMapping
from pipeline.postgres.connection import connect
from pipeline.postgres.source import SourceTable
from pipeline.projections import doubts
from pipeline.settings import Settings
from pipeline.stream.cluster import Cluster, Topic
from pipeline.stream.connect import release_of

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
    for topic in settings.log.topics:
        check_retention(found, settings, topic, cluster.topic_config(topic))
    with found.checking("records"):
        sampled = sampling.sample(settings, mapping, cluster)
        for topic, sample in sampled.items():
            if sample.unreadable:
                found.problem("records", sampling.unreadable(topic, sample.unreadable))
            for name in sorted(sample.doubtful):
                found.warning(
                    "null-default", f"{topic}: {doubts.explain(name, settings.has_postgres)}"
                )
        check_versions(found, sampled)
        if not settings.log.ours and tables:
            with connect(settings) as postgres:
                sampling.require_right_units(postgres, tables, sampled.values())
    if not settings.log.ours:
        with found.checking("topic"):
            require_topics(settings, mapping, [source.table.name for source in tables])
    return log


def check_versions(found: Checkup, sampled: dict[str, sampling.Sample]) -> None:
    """A connector is known by its topics' prefix. Its old records outlast an upgrade."""
    by_prefix: dict[str, set[str]] = {}
    for topic, sample in sorted(sampled.items()):
        by_prefix.setdefault(topic.rsplit(".", 2)[0], set()).update(sample.versions)
    for versions in by_prefix.values():
        newest = max(sorted(versions), key=release_of, default="")
        check_version(found, newest)
        for version in filter(_skips_rows, sorted(versions - {newest})):
            found.warning(
                "debezium-version",
                f"{_skipping(version)} It wrote some of the last records, so run `lineage verify`.",
            )


def check_version(found: Checkup, version: str) -> None:
    if _skips_rows(version):
        found.loss("debezium-version", f"{_skipping(version)} Upgrade it to 3.7 or later.")


def _skips_rows(version: str) -> bool:
    return () < release_of(version) < _KEEPS_COPY_ROWS


def _skipping(version: str) -> str:
    return f"Debezium {version[:40]} can skip the rest of a COPY's rows if it restarts midway."


def check_retention(found: Checkup, settings: Settings, topic: str, config: dict[str, str]) -> None:
    policy, milliseconds = config["cleanup.policy"], int(config["retention.ms"])
    otherwise = "filled in from Postgres" if settings.has_postgres else "lost, without Postgres"
    report = found.warning if settings.has_postgres else found.loss
    if "compact" in policy and settings.log.ours:
        found.loss(
            "retention",
            f"{topic} is compacted, so it refuses truncates, which have no key, and loses repair "
            "marks. Set cleanup.policy=delete.",
        )
    elif "compact" in policy:
        report(
            "retention",
            f"{topic} is compacted, so a replay can lack old deletes and large unchanged values. "
            f"These are {otherwise}. Ask its owners for cleanup.policy=delete with long retention.",
        )
    elif milliseconds < 0 and settings.log.ours:
        found.warning(
            "retention", f"{topic} keeps records for ever, deleted rows too. Set retention.ms."
        )
    elif 0 <= milliseconds < _SHORT_DAYS * _DAY_MILLISECONDS or int(config["retention.bytes"]) >= 0:
        report(
            "retention",
            f"{topic} may keep less than {_SHORT_DAYS} days. What a longer outage or a replay "
            f"misses is {otherwise}. Raise retention.ms and retention.bytes.",
        )
