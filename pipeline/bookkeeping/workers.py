"""What a command can tell of the running workers from their consumer group."""

from pipeline.changes.mapping import ColumnMapping
from pipeline.errors import PipelineError
from pipeline.projections import TABLES
from pipeline.projections.configuration import mapping_of
from pipeline.projections.edits import short_id
from pipeline.settings import TOML_FILE, Settings
from pipeline.stream.cluster import Cluster, Member

_MAPPING = ".mapping-"


def client_id(settings: Settings, mapping: ColumnMapping) -> str:
    """A worker's name in the group, which shows others the mapping that it runs with."""
    tables = (mapping.by_name[name] for name in TABLES if name in mapping.by_name)
    digests = (f"{table.label} {table.digest}" for table in tables)
    return f"{settings.name}{_MAPPING}{short_id(*digests)[:8]}"


def running(settings: Settings) -> list[Member]:
    """Nobody if Kafka does not answer, since repairs work without it."""
    try:
        return Cluster(settings).members()
    except PipelineError:
        return []


def absent(settings: Settings) -> bool:
    """Whether Kafka says that there is none."""
    try:
        return not Cluster(settings).members()
    except PipelineError:
        return False


def mapping_trouble(settings: Settings, members: list[Member]) -> str | None:
    """A worker repeats each repair with its own mapping, and so undoes one made with ours."""
    ours = client_id(settings, mapping_of(settings))
    told = [one for one in members if one.client.startswith(settings.name + _MAPPING)]
    if hosts := sorted({one.host.lstrip("/") for one in told if one.client != ours}):
        return (
            f"Workers at {', '.join(hosts)} run with another mapping than the {TOML_FILE} here, "
            "and undo repairs that follow it. Run `lineage setup`, restart the workers with this "
            "file, and run `lineage verify --repair`."
        )
    return None
