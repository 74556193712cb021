"""One pipeline on secured services. Each command has a login with only its documented rights."""

import json
import re
import socket
import threading
from contextlib import contextmanager, suppress
from urllib.parse import quote

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from psycopg.conninfo import conninfo_to_dict

from pipeline.errors import TryLater
from pipeline.settings import load_settings
from pipeline.stream import cluster
from tests.security import manual
from tests.security.stack import PASSWORD, STORE_PASSWORD, secured_stack
from tests.support.erasure import in_topic
from tests.support.rig import Rig
from tests.support.waiting import until

pytestmark = pytest.mark.extra

RIGHTS = manual.rights()
RUN = "run --until-caught-up --timeout 60"
WRONG = "s3cret, but wrong"
NO_LOGIN = {
    "LINEAGE_KAFKA_SASL_MECHANISM": "",
    "LINEAGE_KAFKA_USERNAME": "",
    "LINEAGE_KAFKA_PASSWORD_FILE": "",
}
# Kafka users with a worker's ACLs, less one.
LACKING = {
    "no_topic": {"changes": []},
    "no_read": {"changes": ["Describe"]},
    "no_group": {"group": []},
    "no_join": {"group": ["Describe"]},
    "no_letters": {"dead_letters": ["Describe"]},
}


def postgres_url(rig, user, host="127.0.0.1", **parameters):
    parameters = {"sslmode": "verify-full", "sslrootcert": rig.stack.ca} | parameters
    query = "&".join(f"{key}={quote(str(value))}" for key, value in parameters.items())
    return f"postgresql://{user}@{host}:{conninfo_to_dict(rig.url)['port']}/{rig.name}?{query}"


def login(rig, user):
    return {"LINEAGE_KAFKA_USERNAME": user, "LINEAGE_POSTGRES_URL": postgres_url(rig, user)}


def allow_in_kafka(rig, users):
    for mechanism in ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512:
        hashed = ScramCredentialInfo(mechanism, 4096)
        logins = [UserScramCredentialUpsertion(user, hashed, PASSWORD.encode()) for user in users]
        for stored in rig.admin.alter_user_scram_credentials(logins).values():
            stored.result()
    acls = [
        AclBinding(kind, name, "literal", f"User:{user}", "*", operation_named(operation), "allow")
        for user, rights in users.items()
        for kind, name, operations in (
            ("topic", rig.topic, rights.changes),
            ("topic", rig.letter_topic, rights.dead_letters),
            ("group", rig.name, rights.group),
        )
        for operation in operations
    ]
    for created in rig.admin.create_acls(acls).values():
        created.result()
    every = AclBindingFilter("any", None, "any", None, None, "any", "any")
    until(lambda: len(rig.admin.describe_acls(every).result()) == len(acls))


def operation_named(name):
    return AclOperation[re.sub(r"\B(?=[A-Z])", "_", name).upper()]


def allow_in_postgres(rig, roles):
    for role, rights in roles.items():
        rig.sql(f"CREATE ROLE \"{role}\" LOGIN PASSWORD '{PASSWORD}'")
        for statement in rights.sql:
            rig.sql(re.sub(r"\br\b", f'"{role}"', statement))


def secured_settings(rig):
    stack = rig.stack
    password = stack.file("password", f"{PASSWORD}\n")
    stack.file("connector-password", PASSWORD)
    module = "org.apache.kafka.common.security.scram.ScramLoginModule"
    producer = {
        "bootstrap.servers": stack.address("LOGIN"),
        "security.protocol": "SASL_SSL",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(stack.ca),
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.jaas.config": f'{module} required username="connector" password="{PASSWORD}";',
    }
    options = json.dumps({f"producer.override.{key}": value for key, value in producer.items()})
    settings = {
        "LINEAGE_POSTGRES_PASSWORD_FILE": password,
        "LINEAGE_KAFKA_BOOTSTRAP_SERVERS": stack.address("LOGIN"),
        "LINEAGE_KAFKA_SASL_MECHANISM": "scram-sha-512",
        "LINEAGE_KAFKA_PASSWORD_FILE": password,
        "LINEAGE_KAFKA_CA_FILE": stack.ca,
        "NEO4J_URI": rig.env["NEO4J_URI"].replace("bolt:", "neo4j+s:"),
        "NEO4J_CA_FILE": stack.ca,
        "LINEAGE_CONNECT_URL": f"https://{stack.address('https')}",
        "LINEAGE_CONNECT_USERNAME": "operator",
        "LINEAGE_CONNECT_PASSWORD_FILE": password,
        "LINEAGE_CONNECT_CA_FILE": stack.ca,
        "LINEAGE_CONNECTOR_POSTGRES_URL": f"postgresql://connector@?sslrootcert={stack.ca}",
        "LINEAGE_CONNECTOR_PASSWORD_REF": f"dir:{stack.files}:connector-password",
        "LINEAGE_CONNECTOR_OPTIONS_FILE": stack.file("options.json", options),
    }
    return {name: str(value) for name, value in settings.items()} | login(rig, "run")


@pytest.fixture(scope="module")
def rig():
    with secured_stack() as stack, Rig(stack) as rig:
        rig.sql(rig.ok("setup", "--dry-run").out)  # as a DBA would
        rig.sql("SET search_path = lineage")
        allow_in_postgres(rig, RIGHTS | {"certified": RIGHTS["status"]})
        worker = vars(RIGHTS["run"])
        lacking = {user: manual.Rights(**worker | less) for user, less in LACKING.items()}
        reading = ["Read", "DescribeConfigs"]
        lacking["no_delete"] = manual.Rights([], reading, reading, ["Describe"])
        allow_in_kafka(rig, RIGHTS | lacking)
        rig.use(**secured_settings(rig))
        rig.setup(**login(rig, "setup"))
        yield rig


def refusal(rig, command, **env):
    """The one line with which a command gives up."""
    user = command.split()[0]
    result = rig.cli(*command.split(), **login(rig, user) | {"LINEAGE_LOG_LEVEL": "error"} | env)
    assert (result.code, len(result.err.splitlines())) == (2, 1), result
    assert "s3cret" not in result.out + result.err
    return result.err


def test_forget_says_what_it_may_not_cut_and_cuts_with_its_documented_rights(rig):
    rig.sql("GRANT DELETE ON outcomes, agent_lineage_links TO forget")
    worker = rig.start_worker()
    rig.outcome("erased", correlation_id="f")
    rig.ok("wait", "--timeout", "120", **login(rig, "wait"))
    flags = "forget", "--tenant", "a", "--flow", "f", "--yes"
    refused = rig.cli(*flags, **login(rig, "forget") | {"LINEAGE_KAFKA_USERNAME": "no_delete"})
    assert (refused.code, rig.node("erased")) == (1, None)
    assert f"Delete on the topic {rig.topic}" in refused.out
    assert f"Copies in the topic {rig.topic} expire by" in refused.out
    assert in_topic(rig, rig.topic, "erased")
    rig.ok(*flags, **login(rig, "forget"))
    assert not in_topic(rig, rig.topic, "erased")
    worker.stop()


def test_every_command_works_with_only_its_documented_rights(rig):
    def ok(command, user=None):
        return rig.ok(*command.split(), **login(rig, user or command.split()[0]))

    rig.fill(20)
    rig.produce(b"not a change")
    worker = rig.start_worker()
    ok("wait --timeout 120")
    rig.assert_graph_equals_rows()
    ok("verify")
    assert ok("status --json").json["members"]
    assert ok("doctor --json").json["ok"]
    ok("trace o4 --tenant d --wait 60", "serve")
    ok("token create --tenant d")
    (letter,) = ok("dlq list --json", "dlq_show").json["dead_letters"]
    assert "not a change" in ok(f"dlq show {letter['id']}", "dlq_show").out
    ok(f"dlq dismiss {letter['id']}", "dlq_dismiss")
    ok("retention set --tenant d --keep-at-least 184d")
    ok("retention hold --tenant d --reason case")
    ok("history verify --tenant d", "wait")
    assert ok("trace o4 --tenant d --json", "serve").json["amendments"] == []
    ok("rebuild")
    ok("replay --from earliest")
    ok("grow --partitions 5")
    worker.stop()
    ok("recover --partitions 6")
    rig.sql("DELETE FROM outcomes WHERE outcome_id = 'o4'")
    assert "1 finding" in ok("history acknowledge --tenant d --all --reason test").out
    waiting = {json.loads(line)["why"] for line in worker.log.splitlines() if "waits" in line}
    assert waiting <= {"The log has changed."}  # the sealer may have noticed `grow`
    assert "s3cret" not in worker.log


def test_connect_gets_no_postgres_password_and_setup_prints_no_secret(rig):
    config = rig.connect("GET", "/config").json()
    assert config["database.password"] == f"${{dir:{rig.stack.files}:connector-password}}"
    assert (config["database.user"], config["database.sslmode"]) == ("connector", "verify-full")
    for flags in ["--dry-run"], ["--json"]:
        printed = rig.setup(*flags, **login(rig, "setup")).out
        assert "s3cret" not in printed
        assert "connector-password" in printed


def other_ways_in(rig):
    stack = rig.stack
    certificate, key = stack.authority.issue("status", STORE_PASSWORD)
    client = dict(zip(("sslcert", "sslkey"), stack.authority.issue("certified"), strict=True))
    options = {
        "security.protocol": "sasl_ssl",
        "sasl.mechanisms": "SCRAM-SHA-512",
        "sasl.username": "status",
        "sasl.password": PASSWORD,
        "ssl.ca.location": str(stack.ca),
    }
    return [
        {"LINEAGE_KAFKA_SASL_MECHANISM": "SCRAM-SHA-256"},
        {"LINEAGE_KAFKA_SASL_MECHANISM": ""},
        {
            "LINEAGE_KAFKA_BOOTSTRAP_SERVERS": stack.address("OPEN"),
            "LINEAGE_KAFKA_SECURITY_PROTOCOL": "sasl_plaintext",
            "LINEAGE_KAFKA_SASL_MECHANISM": "plain",
            "LINEAGE_KAFKA_CA_FILE": "",
        },
        {
            **NO_LOGIN,
            "LINEAGE_KAFKA_BOOTSTRAP_SERVERS": stack.address("MUTUAL"),
            "LINEAGE_KAFKA_CERT_FILE": certificate,
            "LINEAGE_KAFKA_KEY_FILE": key,
            "LINEAGE_KAFKA_KEY_PASSWORD": STORE_PASSWORD,
        },
        {**NO_LOGIN, "LINEAGE_KAFKA_CA_FILE": "", "LINEAGE_KAFKA_OPTIONS": json.dumps(options)},
        {
            "LINEAGE_KAFKA_USERNAME": "nobody",
            "LINEAGE_KAFKA_SASL_MECHANISM": "PLAIN",
            "LINEAGE_KAFKA_OPTIONS": json.dumps(options),
        },
        {
            "NEO4J_URI": rig.env["NEO4J_URI"].replace("neo4j+s:", "bolt+s:"),
            "LINEAGE_POSTGRES_URL": postgres_url(rig, "certified", **client),
            "LINEAGE_POSTGRES_PASSWORD_FILE": "",
        },
    ]


def test_each_other_way_in_works(rig):
    for env in other_ways_in(rig):
        assert rig.cli("status", "--json", **login(rig, "status") | env).err == "", env


def wrong_password(name):
    return {f"{name}_FILE": "", name: WRONG}


@pytest.mark.parametrize("command", [RUN, "setup", "status", "doctor"])
def test_a_wrong_password_or_authority_stops_each_command(rig, command):
    stranger = rig.stack.stranger.file
    cases = [
        (wrong_password("LINEAGE_KAFKA_PASSWORD"), "refused the login.*LINEAGE_KAFKA_PASSWORD"),
        ({"LINEAGE_KAFKA_CA_FILE": stranger}, "not trusted.*LINEAGE_KAFKA_CA_FILE"),
        ({"LINEAGE_KAFKA_USERNAME": "no_topic"}, "deny us Describe on the topic"),
        (wrong_password("NEO4J_PASSWORD"), "refused access.*NEO4J_PASSWORD"),
        ({"NEO4J_CA_FILE": stranger}, "not trusted.*NEO4J_CA_FILE"),
        (wrong_password("LINEAGE_POSTGRES_PASSWORD"), "failed.*LINEAGE_POSTGRES_PASSWORD"),
        (
            {"LINEAGE_POSTGRES_URL": postgres_url(rig, "run", sslrootcert=stranger)},
            "certificate verify failed.*sslrootcert",
        ),
    ]
    if command != RUN:
        cases += [
            (wrong_password("LINEAGE_CONNECT_PASSWORD"), "401.*LINEAGE_CONNECT_PASSWORD"),
            ({"LINEAGE_CONNECT_CA_FILE": stranger}, "not trusted.*LINEAGE_CONNECT_CA_FILE"),
        ]
    for env, words in cases:
        assert re.search(words, refusal(rig, command, **env))


def test_each_other_mistake_is_named(rig):
    stack, brokers = rig.stack, "LINEAGE_KAFKA_BOOTSTRAP_SERVERS"
    mutual = NO_LOGIN | {brokers: stack.address("MUTUAL")}
    certificate, key = stack.stranger.issue("outsider")
    clear = {"LINEAGE_KAFKA_SECURITY_PROTOCOL": "SASL_PLAINTEXT", "LINEAGE_KAFKA_CA_FILE": ""}

    def by_another_name(setting):
        return {setting: rig.env[setting].replace("127.0.0.1", "localhost")}

    for env, words in [
        (clear | {brokers: stack.address("OPEN")}, "only: PLAIN.*LINEAGE_KAFKA_SASL_MECHANISM"),
        (
            wrong_password("LINEAGE_KAFKA_PASSWORD") | {"LINEAGE_KAFKA_SASL_MECHANISM": "PLAIN"},
            "refused the login",
        ),
        (by_another_name(brokers), "another name"),
        (mutual, "client certificate.*LINEAGE_KAFKA_CERT_FILE"),
        (
            mutual | {"LINEAGE_KAFKA_CERT_FILE": certificate, "LINEAGE_KAFKA_KEY_FILE": key},
            "client certificate.*LINEAGE_KAFKA_CERT_FILE",
        ),
        (clear | {brokers: rig.kafka["bootstrap.servers"]}, "no SASL login"),
        (by_another_name("NEO4J_URI"), "mismatch.*NEO4J_URI"),
        (by_another_name("LINEAGE_CONNECT_URL"), "mismatch.*LINEAGE_CONNECT_URL"),
        ({"LINEAGE_POSTGRES_URL": postgres_url(rig, "setup", "localhost")}, "does not match"),
        ({"LINEAGE_POSTGRES_URL": postgres_url(rig, "certified")}, "client certificate.*sslcert"),
    ]:
        assert re.search(words, refusal(rig, "setup", **env))


@pytest.mark.parametrize(
    ("command", "user", "words"),
    [
        ("setup", "status", "Describe on the topic .*dead-letters"),
        ("status", "no_group", "Describe on the group"),
        ("doctor", "no_read", "Read on the topic .*changes"),
        ("doctor", "no_join", "Read on the group"),
        ("doctor", "no_letters", "Write on the topic .*dead-letters"),
        ("doctor", "run", "DescribeConfigs on the topic"),
        (RUN, "no_read", "Read on the .*topic"),
        (RUN, "no_join", "Read on the group"),
        (RUN, "no_group", "on the group"),
        (RUN, "no_letters", "Write on the topic .*dead-letters"),
    ],
)
def test_a_missing_acl_is_named(rig, command, user, words):
    if (command, user) == (RUN, "no_letters"):
        rig.produce(b"not a change either", partition=1)
    assert re.search(words, refusal(rig, command, LINEAGE_KAFKA_USERNAME=user))


def test_setup_says_why_connect_cannot_reach_postgres(rig):
    before = rig.connect("GET", "/config").json()
    url, reference = "LINEAGE_CONNECTOR_POSTGRES_URL", "LINEAGE_CONNECTOR_PASSWORD_REF"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for env, words in [
            ({url: f"postgresql://127.0.0.1:{closed.getsockname()[1]}?sslmode=require"}, url),
            ({url: f"postgresql://connector@?sslrootcert={rig.stack.stranger.file}"}, url),
            ({url: rig.env[url].replace("@", ":s3cret@"), reference: ""}, url),
            ({reference: "env:PGPASSWORD"}, "lacks the config provider 'env'"),
            ({reference: f"file:{rig.stack.files}/none:key"}, reference),
        ]:
            assert words in refusal(rig, "setup", **env)
    assert rig.connect("GET", "/config").json() == before


def test_doctor_checks_the_connectors_own_role(rig):
    env = login(rig, "doctor") | {"LINEAGE_CONNECTOR_POSTGRES_URL": "postgresql://status@"}
    printed = rig.cli("doctor", **env).out
    assert 'GRANT UPDATE ON lineage.marks TO "status"' in printed
    assert 'ALTER ROLE "status" REPLICATION' in printed


@contextmanager
def cutting(port, requests):
    """A way to the broker that closes each connection when this many requests have passed."""
    cuts = []

    def pump(server, client):
        with suppress(OSError):
            while data := server.recv(65536):
                client.sendall(data)

    def serve(listener):
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                with client, socket.create_connection(("127.0.0.1", port)) as server:
                    threading.Thread(target=pump, args=(server, client), daemon=True).start()
                    for _ in range(requests):
                        server.sendall(client.recv(65536))
                    cuts.append(client.recv(65536))
                    for end in client, server:
                        end.shutdown(socket.SHUT_RDWR)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", cuts
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(("listener", "requests"), [("LOGIN", 0), ("OPEN", 1), ("OPEN", 2)])
def test_a_broker_that_goes_away_during_the_handshake_is_an_outage(
    rig, monkeypatch, listener, requests
):
    monkeypatch.setattr(cluster, "_TIMEOUT", 0.7)
    given = {"kafka_username": "status", "kafka_password": PASSWORD}
    if listener == "LOGIN":
        given |= {"kafka_ca_file": rig.stack.ca, "kafka_sasl_mechanism": "SCRAM-SHA-512"}
    else:
        given |= {"kafka_security_protocol": "SASL_PLAINTEXT"}
    with cutting(rig.stack.ports[listener], requests) as (address, cuts):
        kafka = cluster.Cluster(load_settings(kafka_bootstrap_servers=address, **given))
        until(lambda: cuts)
        with pytest.raises(TryLater):
            kafka.changes()
