"""What the settings make of the clients and the connector. No service is needed."""

import os
import ssl
import threading
import warnings
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from pipeline.admin.setup.login import connector_login
from pipeline.changes.avro_records import SchemaId
from pipeline.errors import CannotRun
from pipeline.graph.connection import Graph
from pipeline.settings import load_settings
from pipeline.stream.clients import client_config
from pipeline.stream.cluster import Cluster
from pipeline.stream.connect import Connector
from pipeline.stream.connector_options import masked, without_secrets
from pipeline.stream.definition import Captured, definition
from pipeline.stream.schema_registry import Registry
from tests.security.certificates import Authority

LOGIN = {"kafka_username": "u", "kafka_password": "s3cret"}
OURS = SimpleNamespace(
    host="ours",
    port=5433,
    user="projector",
    password="s3cret",
    dbname="app",
    get_parameters=lambda: {"sslmode": "verify-full", "sslrootcert": "/ours/ca.pem"},
)


@pytest.fixture(autouse=True)
def _clean(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("LINEAGE_", "NEO4J_"))]:
        monkeypatch.delenv(name)


@contextmanager
def refused(words):
    with pytest.raises(CannotRun, match=words) as raised:
        yield
    assert "s3cret" not in str(raised.value)


def kafka(**given):
    return client_config(load_settings(kafka_bootstrap_servers="127.0.0.1:1", **given))


@pytest.mark.parametrize(
    ("given", "protocol", "mechanism"),
    [
        ({}, None, None),
        ({"kafka_ca_file": "ca"}, "SSL", None),
        ({"kafka_cert_file": "c", "kafka_key_file": "k"}, "SSL", None),
        (LOGIN, "SASL_SSL", "PLAIN"),
        (LOGIN | {"kafka_sasl_mechanism": "scram_sha_256"}, "SASL_SSL", "SCRAM-SHA-256"),
        (LOGIN | {"kafka_security_protocol": " sasl-plaintext"}, "SASL_PLAINTEXT", "PLAIN"),
        ({"kafka_password": "p", "kafka_options": {"sasl.username": "u"}}, "SASL_SSL", "PLAIN"),
        (LOGIN | {"kafka_options": {"security.protocol": "ssl"}}, "ssl", "PLAIN"),
        (
            {"kafka_ca_file": "ca", "kafka_options": {"sasl.mechanism": "OAUTHBEARER"}},
            "SASL_SSL",
            "OAUTHBEARER",
        ),
    ],
)
def test_kafkas_protocol_is_inferred_without_sending_a_password_in_the_clear(
    given, protocol, mechanism
):
    config = kafka(**given)
    assert (config.get("security.protocol"), config.get("sasl.mechanism")) == (protocol, mechanism)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"kafka_username": "u"}, "LINEAGE_KAFKA_PASSWORD is not"),
        ({"kafka_password": "s3cret"}, "LINEAGE_KAFKA_USERNAME is not"),
        ({"kafka_sasl_mechanism": "plain"}, "LINEAGE_KAFKA_USERNAME is not"),
        (LOGIN | {"kafka_sasl_mechanism": "md5"}, "LINEAGE_KAFKA_SASL_MECHANISM.*SCRAM-SHA-512"),
        ({"kafka_security_protocol": "tls"}, "LINEAGE_KAFKA_SECURITY_PROTOCOL.*SASL_SSL"),
        ({"kafka_security_protocol": "sasl_ssl"}, "needs LINEAGE_KAFKA_USERNAME"),
        (LOGIN | {"kafka_security_protocol": "ssl"}, "Choose SASL_SSL"),
        ({"kafka_ca_file": "ca", "kafka_security_protocol": "plaintext"}, "Choose SSL"),
        ({"kafka_cert_file": "c"}, "LINEAGE_KAFKA_KEY_FILE is not"),
        ({"kafka_key_file": "k"}, "LINEAGE_KAFKA_CERT_FILE is not"),
        ({"kafka_key_password": "s3cret"}, "LINEAGE_KAFKA_KEY_FILE is not"),
    ],
)
def test_half_a_kafka_login_is_refused(given, words):
    with refused(words):
        kafka(**given)


def test_a_kafka_file_that_cannot_be_used_is_named(tmp_path):
    authority = Authority(tmp_path, "ca")
    (certificate, key), (_, other_key) = authority.issue("a", "s3cret"), authority.issue("b")
    pair = {"kafka_cert_file": certificate, "kafka_key_file": key}
    for given, words in [
        ({"kafka_ca_file": "none"}, "LINEAGE_KAFKA_CA_FILE"),
        ({"kafka_ca_file": other_key}, "LINEAGE_KAFKA_CA_FILE"),
        (pair | {"kafka_cert_file": "none"}, "^LINEAGE_KAFKA_CERT_FILE"),
        (pair, "LINEAGE_KAFKA_KEY_PASSWORD"),
        (pair | {"kafka_key_password": "s3cret?"}, "LINEAGE_KAFKA_KEY_PASSWORD"),
        (pair | {"kafka_key_file": other_key}, "^LINEAGE_KAFKA_KEY_FILE"),
    ]:
        with refused(words):
            Cluster(load_settings(kafka_bootstrap_servers="127.0.0.1:1", **given))


@pytest.mark.parametrize(
    ("uri", "ca", "words"),
    [
        ("http://127.0.0.1", None, "must look like"),
        ("https://127.0.0.1", None, "must look like"),
        ("neo4j+s://neo4j:s3cret@127.0.0.1", None, "must look like"),
        ("bolt://127.0.0.1", "ca", r"Begin NEO4J_URI with bolt\+s://"),
        ("neo4j+ssc://127.0.0.1", "ca", r"Begin NEO4J_URI with neo4j\+s://"),
        ("bolt+s://127.0.0.1", "none", "NEO4J_CA_FILE .* cannot be read"),
        ("bolt+s://127.0.0.1", __file__, "NEO4J_CA_FILE .* no PEM certificate"),
    ],
)
def test_a_neo4j_address_that_cannot_work_is_refused_without_a_warning(uri, ca, words):
    with refused(words), warnings.catch_warnings(action="error"):
        Graph(load_settings(neo4j_uri=uri, neo4j_ca_file=ca))


@pytest.fixture
def https(tmp_path):
    """Answers with the Authorization header that it got, and with 403 if there is none."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.headers["Authorization"] else 403)
            self.end_headers()
            self.wfile.write(f'"{self.headers["Authorization"]}"'.encode())

    authority = Authority(tmp_path, "ca")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.issue("server"))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}", authority.file
        server.shutdown()


def test_connect_gets_a_token_or_a_login(https):
    url, ca = https

    def sent(url=url, **given):
        return Connector(load_settings(connect_url=url, connect_ca_file=ca, **given)).config()

    assert sent(connect_token="t") == sent(connect_token="Bearer t") == "Bearer t"
    assert {
        sent(connect_username="u", connect_password="p"),
        sent(url.replace("//", "//u:p@")),
        sent(url.replace("//", "//u:old@"), connect_password="p"),
    } == {"Basic dTpw"}
    for given, words in [
        ({}, "403.*LINEAGE_CONNECT_TOKEN"),
        ({"connect_username": "u"}, "LINEAGE_CONNECT_PASSWORD is not"),
        ({"connect_password": "s3cret"}, "LINEAGE_CONNECT_USERNAME is not"),
        ({"connect_token": "s3cret", "url": url.replace("//", "//u:p@")}, "Keep one"),
        ({"connect_token": "s3cret\nmore"}, "one word"),
        ({"url": url.replace("https", "http")}, "must begin with https://"),
    ]:
        with refused(words):
            sent(**given)


def test_the_schema_registry_is_trusted_only_with_its_authority(https):
    url, ca = https
    given = {"schema_registry_url": f"{url}/apis/registry/v2", "schema_registry_token": "t"}
    wanted = SchemaId("framed", 1)
    trusting = Registry(load_settings(**given, schema_registry_ca_file=ca))
    assert trusting.schemas(wanted) == ["Bearer t"]
    with refused("not trusted.*LINEAGE_SCHEMA_REGISTRY_CA_FILE"):
        Registry(load_settings(**given)).schemas(wanted)


def connector(**given):
    settings = load_settings(**given)
    login = connector_login(settings, SimpleNamespace(info=OURS))
    return definition(settings, login, [Captured("s", "t", {"a": None})], 4)


def database(**given):
    found = connector(**given)
    del found["database.initial.statements"]
    return {key[9:]: value for key, value in found.items() if key.startswith("database.")}


def test_a_users_initial_statements_run_before_ours():
    key = "database.initial.statements"
    merged = connector(connector_options={key: "SET work_mem = '1MB';"})[key]
    assert merged == f"SET work_mem = '1MB'; {connector()[key]}"


def test_the_connector_takes_from_our_login_what_its_url_leaves_out_except_secrets_and_paths():
    ours = {"hostname": "ours", "port": "5433", "user": "projector", "password": ""}
    ours |= {"dbname": "app", "sslmode": "verify-full"}
    assert database() == ours
    assert database(connector_postgres_url="postgresql://db") == ours | {"hostname": "db"}
    url = "postgres://u:p@ss@db:1/app?sslmode=verify-ca&sslrootcert=/ca&sslcert=/c&sslkey=/k"
    assert database(connector_postgres_url=url) == {
        "hostname": "db",
        "port": "1",
        "user": "u",
        "password": "p@ss",
        "dbname": "app",
        "sslmode": "verify-ca",
        "sslrootcert": "/ca",
        "sslcert": "/c",
        "sslkey": "/k",
    }
    system = database(connector_postgres_url="postgresql://?sslrootcert=system")
    assert system == ours | {"sslfactory": "org.postgresql.ssl.DefaultJavaSSLFactory"}


@pytest.mark.parametrize("written", ["env:PG", "file:/a b/c:key", "${dir:/run/secrets:name}"])
def test_a_reference_takes_the_place_of_the_password(tmp_path, written):
    (tmp_path / ".env").write_text(f"LINEAGE_CONNECTOR_PASSWORD_REF={written}")
    assert masked(connector())["database.password"] == "${" + written.strip("${}") + "}"
    assert "s3cret" not in str(connector())


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"connector_password_ref": "s3cret"}, "must look like env:"),
        ({"connector_postgres_url": "u:s3cret@db"}, "CONNECTOR_POSTGRES_URL must look like"),
        ({"connector_postgres_url": "postgresql://db/other"}, "must name the database app"),
        ({"connector_postgres_url": "postgresql://a,b"}, "one host"),
        ({"connector_postgres_url": "postgresql://db?passfile=x"}, "has passfile"),
        ({"connector_options": {"database.password": "s3cret"}}, "PASSWORD_REF"),
    ],
)
def test_a_connector_setting_that_cannot_work_is_refused(given, words):
    with refused(words):
        connector(**given)


@pytest.mark.parametrize(
    "option",
    [
        "transforms=",
        "transforms.mine.type=x",
        "errors.tolerance=all",
        "snapshot.mode=no_data",
        "snapshot.select.statement.overrides=s.t",
        "column.exclude.list=s.t.a",
        "column.mask.with.3.chars=s.t.a",
        "slot.drop.on.stop=true",
        "skipped.operations=t",
        "message.key.columns=s.t:a",
        "value.converter.schemas.enable=true",
        "producer.override.acks=0",
        "producer.override.enable.idempotence=false",
        "heartbeat.interval.ms=0",
        "name=other",
    ],
)
def test_an_option_that_could_lose_or_alter_changes_is_refused(option):
    key, _, value = option.partition("=")
    with refused(f"cannot set {key}"):
        connector(connector_options={key: value})


def test_other_options_reach_the_connector_as_text():
    given = {"heartbeat.interval.ms": 500, "slot.failover": True, "tasks.max": 1, "driver.x": "y"}
    config = connector(connector_options=given)
    assert [config[key] for key in given] == ["500", "true", "1", "y"]


def test_the_connectors_secrets_are_masked_in_its_definition_and_in_errors():
    secret = {
        "producer.override.sasl.jaas.config": 'Module required username="u" password="s3cret 1";',
        "producer.override.ssl.keystore.key": "s3cret 2",
        "producer.override.sasl.oauthbearer.client.credentials.client.secret": "s3cret 3",
        "producer.override.basic.auth.user.info": "u:s3cret 4",
        "database.sslpassword": "s3cret 5",
        "some.url": "https://u:s3cret6@host",
    }
    config = connector(connector_options=secret)
    hidden = {key for key, value in masked(config).items() if value != config[key]}
    assert hidden == {*secret, "database.password"}
    assert without_secrets("Bad: 's3cret 1', s3cret 2, s3cret6", config) == "Bad: '***', ***, ***"
