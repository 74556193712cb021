"""The local stack with secured listeners beside the plain ones, which only the Rig uses."""

import os
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event
from unittest import mock

import httpx

from pipeline.local import account, connect, jars, kafka, neo4j, ports, postgres, programs
from pipeline.local.cache import Cache
from pipeline.local.home import user_folder
from pipeline.local.jvm import Jvm
from pipeline.local.ports import HOST
from pipeline.local.stack import ANSWERS, Stack
from tests.security.certificates import Authority

PASSWORD = "s3cret p@ss/#1"  # everyone's
STORE_PASSWORD = "s3cret-store"
_BASIC_AUTH = "4.3.1"
_LISTENERS = {"LOGIN": "SASL_SSL", "OPEN": "SASL_PLAINTEXT", "MUTUAL": "SSL"}
_SECURITY = "org.apache.kafka.common.security"
_EXTENSION = "org.apache.kafka.connect.rest.basic.auth.extension"
_PROVIDERS = "org.apache.kafka.common.config.provider"


class SecuredStack(Stack):
    def __init__(self, home, files):
        super().__init__(home, neo4j_heap="512m", brief=True)
        self.files = files
        self.authority, self.stranger = Authority(files, "ca"), Authority(files, "stranger")
        self.ca = self.authority.file
        self.authority.issue("java", STORE_PASSWORD)
        self.authority.issue("neo4j")
        _, key = self.authority.issue("postgres")
        if owner := account.postgres_account():
            os.chown(key, owner.pw_uid, owner.pw_gid)
        self.ports = {}
        for name in (*_LISTENERS, "https"):
            self.ports[name] = ports.choose(avoid=self.ports.values())

    def file(self, name, text):
        (self.files / name).write_text(text)
        return self.files / name

    def address(self, listener):
        return f"{HOST}:{self.ports[listener]}"

    def env(self):
        plain = super().env()
        url = plain["LINEAGE_CONNECT_URL"].replace("://", f"://rig:{STORE_PASSWORD}@")
        return plain | {"LINEAGE_CONNECT_URL": url}

    def _key_store(self, prefix=""):
        return {
            f"{prefix}ssl.keystore.type": "PKCS12",
            f"{prefix}ssl.keystore.location": self.files / "java.p12",
            f"{prefix}ssl.keystore.password": STORE_PASSWORD,
        }

    def kafka_settings(self, plain):
        more = "".join(f",{name}://{self.address(name)}" for name in _LISTENERS)
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"} | _LISTENERS
        scram = f"{_SECURITY}.scram.ScramLoginModule required;"
        users = f'{_SECURITY}.plain.PlainLoginModule required user_status="{PASSWORD}";'
        return plain | {
            **self._key_store(),
            "listeners": plain["listeners"] + more,
            "advertised.listeners": plain["advertised.listeners"] + more,
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "inter.broker.listener.name": "PLAINTEXT",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca,
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.login.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.login.plain.sasl.jaas.config": users,
            "listener.name.login.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.login.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.open.sasl.enabled.mechanisms": "PLAIN",
            "listener.name.open.plain.sasl.jaas.config": users,
        }

    def connect_settings(self, plain):
        return plain | {
            **self._key_store("listeners.https."),
            "listeners": f"{plain['listeners']},https://{self.address('https')}",
            "rest.advertised.listener": "http",
            "rest.extension.classes": f"{_EXTENSION}.BasicAuthSecurityRestExtension",
            "config.providers": "file,dir",
            "config.providers.file.class": f"{_PROVIDERS}.FileConfigProvider",
            "config.providers.dir.class": f"{_PROVIDERS}.DirectoryConfigProvider",
        }

    def neo4j_settings(self, plain):
        return plain | {
            "server.bolt.tls_level": "OPTIONAL",
            "dbms.ssl.policy.bolt.enabled": "true",
            "dbms.ssl.policy.bolt.base_directory": self.files,
            "dbms.ssl.policy.bolt.private_key": "neo4j.key",
            "dbms.ssl.policy.bolt.public_certificate": "neo4j.pem",
            "dbms.ssl.policy.bolt.client_auth": "NONE",
            "dbms.security.auth_max_failed_attempts": 1000,
        }

    def postgres_options(self, plain):
        rules = self.file(
            "pg_hba.conf",
            f"host all lineage {HOST}/32 scram-sha-256\n"
            f"hostssl all certified {HOST}/32 cert\n"
            f"hostssl all all {HOST}/32 scram-sha-256\n",
        )
        rules.chmod(0o644)
        return [
            *plain,
            "--ssl=on",
            f"--ssl_cert_file={self.files / 'postgres.pem'}",
            f"--ssl_key_file={self.files / 'postgres.key'}",
            f"--ssl_ca_file={self.ca}",
            f"--hba_file={rules}",
        ]

    def java_command(self, plain):
        if not any(word.endswith("ConnectDistributed") for word in plain):
            return plain
        users = self.file("users.properties", f"rig={STORE_PASSWORD}\noperator={PASSWORD}\n")
        module = f'{_EXTENSION}.PropertyFileLoginModule required file="{users}";'
        jaas = self.file("connect.jaas", f"KafkaConnect {{ {module} }};")
        plain[plain.index("-cp") + 1] += "".join(f"{os.pathsep}{jar}" for jar in _basic_auth())
        return [plain[0], f"-Djava.security.auth.login.config={jaas}", *plain[1:]]

    def connect_answers(self, access):
        url = f"{self.env()['LINEAGE_CONNECT_URL']}/health"
        try:
            return httpx.get(url, timeout=2, trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False


def _basic_auth():
    """The extension is older than our Kafka, and needs one class that has moved since."""
    cache = Cache(user_folder("LINEAGE_CACHE_DIR", "XDG_CACHE_HOME", ".cache"), print, Event())
    name = f"connect-basic-auth-extension-{_BASIC_AUTH}"
    artifacts = {"auth": [f"org.apache.kafka:connect-basic-auth-extension:{_BASIC_AUTH}"]}
    folder = jars._resolve(cache, programs.java_home(cache), name, name, artifacts)
    return [folder / "auth" / "lib" / f"{j}.jar" for j in (name, f"kafka-clients-{_BASIC_AUTH}")]


def _amended(owner, name, amend):
    plain = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *args, **more: amend(plain(*args, **more)))


@contextmanager
def secured_stack():
    """While it lasts, no other stack may be started in this process."""
    with ExitStack() as undo:
        home, files = (Path(undo.enter_context(tempfile.TemporaryDirectory())) for _ in range(2))
        files.chmod(0o755)  # Postgres may run under another account
        stack = SecuredStack(home, files)
        for patch in (
            _amended(kafka, "settings", stack.kafka_settings),
            _amended(connect, "settings", stack.connect_settings),
            _amended(neo4j, "settings", stack.neo4j_settings),
            _amended(postgres, "options", stack.postgres_options),
            _amended(Jvm, "command", stack.java_command),
            mock.patch.dict(ANSWERS, connect=stack.connect_answers),
        ):
            undo.enter_context(patch)
        undo.callback(stack.erase)
        stack.up()
        yield stack
