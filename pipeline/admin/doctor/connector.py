"""Checks of our connector, or of those that fill external topics."""

from collections.abc import Iterator

from pipeline.admin.doctor.findings import Checkup
from pipeline.admin.doctor.kafka import check_version
from pipeline.bookkeeping.coverage import uncaptured
from pipeline.changes.mapping import ColumnMapping
from pipeline.changes.values import UNAVAILABLE
from pipeline.postgres.source import SourceTable
from pipeline.projections import TABLES
from pipeline.settings import Settings
from pipeline.stream.cluster import Topic
from pipeline.stream.connect import Connector, connector_trouble

Config = dict[str, str]
_DELETE_MODES = {"delete.tombstone.handling.mode", "delete.handling.mode", "drop.tombstones"}


def check_ours(
    found: Checkup,
    settings: Settings,
    mapping: ColumnMapping,
    tables: list[SourceTable],
    log: Topic | None,
) -> None:
    connector = Connector(settings)
    status, config = connector.status(), connector.config()
    if trouble := connector_trouble(settings.name, status):
        found.problem("connector", trouble)
    if status is None or config is None:
        return
    check_version(found, status.version or "")
    router = _transform(config, "Router") or {}
    routing = _transform(config, "PartitionRouting") or {}
    present = {table.table.name for table in tables}
    routed = (one for name, one in mapping.by_name.items() if name in TABLES or name in present)
    tenants = (table.source("tenant_id").columns for table in routed)
    fields = {f"change.{column}" for columns in tenants for column in columns}
    count = routing.get("partition.topic.num")
    if router.get("topic.replacement") != settings.changes_topic:
        wrong = f"does not send its records to {settings.changes_topic}. Run `lineage setup`"
    elif (
        set(routing.get("partition.payload.fields", "").split(",")) != fields
        or routing.get("partition.hash.function", "java") != "java"
    ):
        wrong = "does not route by tenant as we expect. Run `lineage recover`"
    elif log and count != str(log.partitions):
        wrong = (
            f"routes into {count} partitions, but the topic has {log.partitions}. "
            "Run `lineage recover`"
        )
    else:
        wrong = None
    if wrong and not any(known.check == "mapping" for known in found.findings):
        found.problem("routing", f"The connector {wrong}.")
    if lacking := uncaptured(config, tables):
        found.problem(
            "mapping", f"The connector does not capture {', '.join(lacking)}. Run `lineage setup`."
        )
    for level, check, message in _settings_of(config):
        report = found.problem if level == "problem" else found.warning
        report(check, f"The connector {message} `lineage setup` sets it right.")


def check_theirs(found: Checkup, settings: Settings, tables: list[SourceTable]) -> set[str]:
    """Returns their versions, where Connect says them."""
    theirs = {
        name: config
        for name, config in Connector.every(settings).items()
        for prefix in [config.get("topic.prefix") or config.get("database.server.name")]
        if any(topic.startswith(f"{prefix}.") for topic in settings.topics)
    }
    if not theirs:
        found.warning(
            "connector",
            "No connector has the prefix of these topics, so its settings were not checked. "
            "Check LINEAGE_CONNECT_URL, unless a transform renames them.",
        )
    versions = set()
    left_out = {name: uncaptured(config, tables, ours=False) for name, config in theirs.items()}
    for name, config in theirs.items():
        status = Connector(settings, name).status()
        if status and status.version:
            versions.add(status.version)
            check_version(found, status.version)
        if status and status.state != "RUNNING":
            found.problem(
                "connector", f"The connector {name} is {status.state.lower()}. Tell its owners."
            )
        if lacking := left_out[name]:
            by_all = {table.label for table in tables}.intersection(*left_out.values())
            (found.loss if by_all else found.problem)(
                "mapping",
                f"The connector {name} does not capture {', '.join(lacking)}. Ask its owners to.",
            )
        if _transform(config, "PartitionRouting") is not None or config.get("message.key.columns"):
            found.warning(
                "routing",
                f"The connector {name} does not partition by primary key, so a row whose "
                "routing value changes or is left out of a delete can end up wrong. "
                "Run `lineage verify --repair` regularly.",
            )
        for level, check, message in _settings_of(config):
            report = found.loss if level == "problem" else found.warning
            report(check, f"The connector {name} {message}")
    return versions


def _settings_of(config: Config) -> Iterator[tuple[str, str, str]]:
    """Those that make a record say something else than the row, with no sign of it."""
    flatten = _transform(config, "ExtractNewRecordState")
    skipped = {op.strip() for op in config.get("skipped.operations", "t").split(",")}
    tombstones = config.get("tombstones.on.delete", "true").lower() == "true"
    deletes = (flatten or {}).get("delete.tombstone.handling.mode", "tombstone")
    old_deletes = (flatten or {}).get("delete.handling.mode")
    old_drops = old_deletes == "drop" and not (
        tombstones and (flatten or {}).get("drop.tombstones") == "false"
    )
    if skipped & {"c", "u", "d"} or deletes == "drop" or old_drops:
        yield "problem", "skipped", "leaves out inserts, updates or deletes. It must send them all."
    elif flatten is not None and not flatten.keys() & _DELETE_MODES:
        yield (
            "warning",
            "skipped",
            "leaves out truncates, and before Debezium 3 perhaps deletes too. Its flattening "
            "needs delete.tombstone.handling.mode=rewrite.",
        )
    elif "t" in skipped or flatten is not None:
        yield (
            "warning",
            "skipped",
            "leaves out truncates. After one, run `lineage verify --repair`.",
        )
    replacing = [flatten] if flatten is not None else []
    if "Json" in config.get("value.converter", "Json"):
        replacing.append(_below(config, "value.converter."))
    if any(part.get("replace.null.with.default", "true").lower() != "false" for part in replacing):
        yield (
            "warning",
            "null-default",
            "may send a column's default in place of NULL. Its converter and any flattening "
            "need replace.null.with.default=false.",
        )
    if config.get("unavailable.value.placeholder", UNAVAILABLE) != UNAVAILABLE:
        yield (
            "problem",
            "placeholder",
            "has its own unavailable.value.placeholder, which would be stored as a value. "
            "It needs the default, or REPLICA IDENTITY FULL.",
        )
    if config.get("time.precision.mode") == "connect":
        yield (
            "warning",
            "time-precision",
            "cuts times without a zone to milliseconds. It needs another time.precision.mode.",
        )


def _transform(config: Config, kind: str) -> Config | None:
    """The settings of the transform of this class, if the connector applies one."""
    for name in config.get("transforms", "").split(","):
        own = _below(config, f"transforms.{name.strip()}.")
        if own.get("type", "").endswith(kind):
            return own
    return None


def _below(config: Config, prefix: str) -> Config:
    return {key.removeprefix(prefix): v for key, v in config.items() if key.startswith(prefix)}
