"""Kafka, Debezium and Neo4j, resolved by one parallel run of Maven."""

import os
import re
import ssl
import warnings
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile

from cryptography import x509
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12

from pipeline.errors import CannotRun
from pipeline.local import programs
from pipeline.local.cache import NETWORK_ADVICE, Cache, downloads_for
from pipeline.local.processes import Process

KAFKA = "4.4.0"
DEBEZIUM = "3.7.1.Final"
NEO4J = "5.26.30"
APICURIO = "2.6.13.Final"

_KAFKA_PARTS = (
    "kafka_2.13",
    "connect-runtime",
    "connect-json",
    "connect-transforms",
    "kafka-tools",
)
_ARTIFACTS = {
    "kafka": [
        *(f"org.apache.kafka:{part}:{KAFKA}" for part in _KAFKA_PARTS),
        "org.slf4j:slf4j-simple:1.7.36",
    ],
    "debezium": [f"io.debezium:debezium-connector-postgres:{DEBEZIUM}"],
}
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_TRUST_STORE_PASSWORD = "changeit"  # Guards nothing: the store holds public certificates.


def neo4j_version() -> str:
    chosen = os.environ.get("LINEAGE_LOCAL_NEO4J", "").strip() or NEO4J
    if not re.fullmatch(r"(5\.26|20\d\d\.\d\d)\.\d+", chosen):
        raise CannotRun(f"LINEAGE_LOCAL_NEO4J must be a whole version, like {NEO4J} or 2026.08.1.")
    return chosen


def is_calendar_neo4j() -> bool:
    """Those releases need Java 21, and know Cypher 25."""
    return not neo4j_version().startswith("5.")


def fetch(cache: Cache, java_home: Path) -> Path:
    """The folder that holds `kafka/lib`, `debezium/lib` and `neo4j/lib`."""
    neo4j = neo4j_version()
    name = f"kafka-{KAFKA}-debezium-{DEBEZIUM}-neo4j-{neo4j}"
    what = f"Kafka {KAFKA}, Debezium {DEBEZIUM} and Neo4j {neo4j} (200 MB)"
    artifacts = {"neo4j": [f"org.neo4j:neo4j:{neo4j}"], **_ARTIFACTS}
    return _resolve(cache, java_home, name, what, artifacts)


def fetch_avro_converter(cache: Cache, java_home: Path) -> Path:
    """The folder of a Kafka Connect plugin."""
    artifacts = {"apicurio": [f"io.apicurio:apicurio-registry-utils-converter:{APICURIO}"]}
    folder = _resolve(cache, java_home, f"apicurio-{APICURIO}", "Apicurio's converter", artifacts)
    # It lacks the manifest by which Connect finds a plugin without scanning every class.
    manifest = folder / "apicurio" / "lib" / "manifest.jar"
    if not manifest.exists():
        with ZipFile(manifest, "w") as jar:
            jar.writestr(
                "META-INF/services/org.apache.kafka.connect.storage.Converter",
                "io.apicurio.registry.utils.converter.AvroConverter",
            )
    return manifest.parent


def _resolve(
    cache: Cache, java_home: Path, name: str, what: str, artifacts: dict[str, list[str]]
) -> Path:
    def fill(folder: Path, step: Process) -> None:
        env = {**os.environ, "JAVA_HOME": str(java_home)}
        mvn = programs.maven(cache, env)
        cache.progress(f"Downloading {what}")
        _write_project(folder, artifacts)
        options = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        wants_system_trust = java_home.is_relative_to(cache.path) or "SSL_CERT_FILE" in env
        if wants_system_trust and "trustStore" not in env.get("MAVEN_OPTS", ""):
            options += _trust_the_systems_authorities(folder)
        env["MAVEN_OPTS"] = " ".join([*options, env.get("MAVEN_OPTS", "")])
        repository = downloads_for(folder)
        argv = [
            str(mvn),
            "-B",
            "-U",
            "--no-transfer-progress",
            f"-Dmaven.repo.local={repository}",
            _COPY,
        ]
        # Older Mavens can trip over their own threads, so the second try has one.
        for threads in (len(artifacts), 1):
            if step.run([*argv, f"-T{threads}"], cache.cancel, cwd=folder, env=env):
                return
        raise step.failure(f"Maven could not download the servers. {NETWORK_ADVICE}")

    return cache.once(name, fill)


def _write_project(folder: Path, parts: dict[str, list[str]]) -> None:
    modules = "".join(f"<module>{name}</module>" for name in parts)
    _write_pom(folder, "servers", f"<packaging>pom</packaging><modules>{modules}</modules>")
    for name, artifacts in parts.items():
        dependencies = "".join(
            f"<dependency>{_coordinates(artifact)}</dependency>" for artifact in artifacts
        )
        # The Connect worker supplies these to its plugins.
        excluded = "org.apache.kafka,org.slf4j" if name in ("debezium", "apicurio") else ""
        _write_pom(
            folder / name,
            name,
            f"<dependencies>{dependencies}</dependencies><properties>"
            "<outputDirectory>lib</outputDirectory><includeScope>runtime</includeScope>"
            f"<excludeGroupIds>{excluded}</excludeGroupIds></properties>",
        )


def _coordinates(artifact: str) -> str:
    group, name, version = artifact.split(":")
    return f"<groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version>"


def _write_pom(folder: Path, name: str, body: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    head = f"<modelVersion>4.0.0</modelVersion>{_coordinates(f'local:{name}:1')}"
    (folder / "pom.xml").write_text(f"<project>{head}{body}</project>")


def _trust_the_systems_authorities(folder: Path) -> list[str]:
    """A downloaded JDK knows only its own authorities, which fails behind a TLS proxy."""
    bundle = ssl.get_default_verify_paths().cafile
    text = Path(bundle).read_bytes() if bundle else b""
    authorities: list[pkcs12.PKCS12Certificate] = []
    with warnings.catch_warnings(action="ignore"):  # Some old roots break newer rules.
        for pem in re.findall(
            rb"(?s)-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", text
        ):
            with suppress(ValueError):
                certificate = x509.load_pem_x509_certificate(pem)
                authorities.append(pkcs12.PKCS12Certificate(certificate, b"%d" % len(authorities)))
    if not authorities:
        return []
    encryption = BestAvailableEncryption(_TRUST_STORE_PASSWORD.encode())
    (folder / "trust.p12").write_bytes(pkcs12.serialize_java_truststore(authorities, encryption))
    # A relative path, because `mvn` splits its options at spaces.
    return [
        "-Djavax.net.ssl.trustStore=trust.p12",
        f"-Djavax.net.ssl.trustStorePassword={_TRUST_STORE_PASSWORD}",
    ]
