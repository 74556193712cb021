"""Neo4j Community, speaking Bolt only."""

import hashlib
import secrets

from neo4j import GraphDatabase
from neo4j.exceptions import AuthError, DriverError, Neo4jError

from pipeline.errors import CannotRun
from pipeline.local import jars, ports
from pipeline.local.home import Access, Home, write_private
from pipeline.local.jvm import BRIEF, Jvm, write_properties
from pipeline.local.ports import HOST

USER = DATABASE = "neo4j"
_HASH_ROUNDS = 1024
_BRIEF: dict[str, object] = {
    "dbms.cypher.min_replan_interval": "1h",
    "server.memory.query_cache.per_db_cache_num_entries": 10_000,
    # Otherwise a query is planned again for each order of magnitude of each list and string.
    "internal.cypher.use_parameter_size": "false",
}
_CALENDAR: dict[str, object] = {"db.query.default_language": "CYPHER_25"}


def uri(access: Access) -> str:
    return f"bolt://{HOST}:{access.ports['neo4j']}"


def settings(access: Access) -> dict[str, object]:
    address = f"{HOST}:{access.ports['neo4j']}"
    return {
        "server.default_listen_address": HOST,
        "server.bolt.listen_address": address,
        "server.bolt.advertised_address": address,
        "server.http.enabled": "false",
        "server.memory.pagecache.size": "1g",
        "dbms.usage_report.enabled": "false",
        "client.allow_telemetry": "false",
        "db.tx_log.preallocate": "false",
        "db.tx_log.rotation.retention_policy": "keep_none",
        "internal.dbms.bolt.netty_server_shutdown_quiet_period": 0,
    } | (_CALENDAR if jars.is_calendar_neo4j() else {})


def launch(home: Home, jvm: Jvm, heap: str, brief: bool) -> None:
    """A `brief` run ends before a second query plan would pay off."""
    folder, access = home.path / "neo4j", home.access()
    write_properties(folder / "neo4j.conf", settings(access) | (_BRIEF if brief else {}))
    # Read only when the system database is new, as it is again after the data is deleted.
    initial = folder / "data" / "dbms" / "auth.ini"
    initial.parent.mkdir(parents=True, exist_ok=True)
    write_private(initial, f"{USER}:{_credential(access.neo4j_password)}:\n")
    entry = "Neo4jCommunity" if jars.is_calendar_neo4j() else "CommunityEntryPoint"
    opened = ("java.nio", "java.io", "sun.nio.ch")
    argv = jvm.command(
        "neo4j",
        f"-Xms{heap}",
        f"-Xmx{heap}",
        "-XX:+UseParallelGC",
        *(BRIEF if brief else ()),
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in opened),
        f"org.neo4j.server.{entry}",
        f"--home-dir={folder}",
        f"--config-dir={folder}",
        "--console-mode",
    )
    home.process("neo4j").start(argv, cwd=folder)


def answers(access: Access) -> bool:
    if not ports.is_listening(access.ports["neo4j"]):
        return False
    try:
        with (
            GraphDatabase.driver(uri(access), auth=(USER, access.neo4j_password)) as driver,
            driver.session(database=DATABASE) as session,
        ):
            session.run("RETURN 1").consume()
    except AuthError:
        raise CannotRun(
            "Neo4j refuses the stack's password. Put the current one in stack.json, "
            "or start afresh with `lineage local down --erase`."
        ) from None
    except (DriverError, Neo4jError, OSError):
        return False
    return True


def _credential(password: str) -> str:
    """What `neo4j-admin dbms set-initial-password` stores, without the cost of another JVM."""
    salt = secrets.token_bytes(32)
    digest = salt + password.encode()
    for _ in range(_HASH_ROUNDS):
        digest = hashlib.sha256(digest).digest()
    return f"SHA-256,{digest.hex()},{salt.hex()},{_HASH_ROUNDS}"
