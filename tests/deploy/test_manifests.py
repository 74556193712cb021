"""The image, Compose and Kubernetes files agree with the program and with each other."""

import json
import os
import re
import shlex
import ssl
import tomllib
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import certifi
import pytest
import typer
import yaml

from pipeline.cli import app
from pipeline.local import jars
from pipeline.settings import Settings, load_settings, variable
from pipeline.stream.connector_options import PROVIDED_PASSWORD, password_reference
from pipeline.stream.security import security_options
from pipeline.telemetry import metrics
from tests.deploy.rendered import (
    COMPOSITIONS,
    DOCKERFILE,
    KUSTOMIZATIONS,
    containers,
    objects,
    pods,
    services,
)
from tests.deploy.tools import ROOT, compose

pytestmark = pytest.mark.extra

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
GUIDE = (ROOT / "docs/deploy.md").read_text()


def parsed(args):
    """The command's parameters, as its real parser reads them. Nothing is run."""
    command, args = typer.main.get_command(app), list(args)
    while hasattr(command, "commands"):
        command = command.commands[args.pop(0)]
    return command.make_context("lineage", args).params


def selects(labels, pod):
    return labels.items() <= pod["metadata"]["labels"].items()


def test_the_image_runs_the_projector_as_a_user_that_is_not_root():
    said = dict(re.findall(r"^(ENTRYPOINT|CMD|USER) (.+)$", DOCKERFILE, re.M))
    assert json.loads(said["ENTRYPOINT"]) == list(PROJECT["project"]["scripts"])
    assert parsed(json.loads(said["CMD"]))["workers"] == 1
    for pod in pods("base").values():
        context = pod["spec"]["securityContext"]
        assert said["USER"] == f"{context['runAsUser']}:{context['runAsGroup']}" != "0:0"


def test_the_build_context_is_what_the_wheel_needs_and_no_more():
    wheel = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {*wheel["packages"], *wheel["force-include"], PROJECT["project"]["readme"]}
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in lines
    allowed = {line[1:] for line in lines if line.startswith("!")}
    assert allowed == needed | {"pyproject.toml", "requirements-dev.lock"}


@pytest.mark.parametrize("deployment", [*COMPOSITIONS, *KUSTOMIZATIONS])
def test_each_command_parses_and_listens_beyond_its_container(deployment):
    found = {one.args[0]: (one, parsed(one.args)) for one in containers(deployment)}
    assert found.keys() >= {"setup", "run", "serve"}
    (projector, _), (api, flags) = found["run"], found["serve"]
    assert flags["host"] == projector.env["LINEAGE_METRICS_HOST"] == "0.0.0.0"
    assert {port for port, _ in projector.probes} == {metrics.DEFAULT_PORT}
    assert {port for port, _ in api.probes} == {flags["port"]}


@pytest.mark.parametrize("deployment", [*COMPOSITIONS, *KUSTOMIZATIONS])
def test_each_variable_is_a_setting_with_a_valid_value(deployment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fields = {variable(field): field for field in Settings.model_fields}
    authority = ssl.create_default_context(cafile=certifi.where()).get_ca_certs(True)[0]
    # The secret has the keys that the guide tells an operator to create.
    for key in re.findall(r"--from-file=([\w.-]+)", GUIDE):
        Path(key).write_text(ssl.DER_cert_to_PEM_cert(authority) if key == "ca.crt" else key)

    for container in containers(deployment):
        env = {k: v for k, v in container.env.items() if k.startswith(("LINEAGE_", "NEO4J_"))}
        if container.secrets:
            env = {k: v.replace(container.secrets, str(tmp_path)) for k, v in env.items()}
        with mock.patch.dict(os.environ, env, clear=True):
            settings = load_settings()
        for name, value in env.items():
            if name.endswith("_FILE"):
                assert Path(value).parent == tmp_path, name
                assert Path(value).exists(), name
            if name not in fields:
                assert name.endswith("_FILE"), f"{name} is not a setting"
                assert settings.require(fields[name.removesuffix("_FILE")]) == Path(value).name
        for needed in "postgres_url", "connect_url", "neo4j_uri", "neo4j_password":
            assert settings.require(needed)
        assert password_reference(settings) or settings.connector_password or deployment == "base"
        protocol = security_options(settings).get("security.protocol")
        assert protocol == ("SASL_SSL" if deployment == "secured" else None)


@pytest.mark.parametrize("page", ["deploy.md", "runbook.md"])
def test_the_commands_in_the_docs_parse(page):
    text = (ROOT / "docs" / page).read_text()
    lines = re.findall(r"(?:`|-- )lineage ([a-z][^`#\n]*)", text)
    lines += re.findall(r"compose run --rm (?:-T )?setup ([a-z][^`#)\n]*)", text)
    assert len(lines) > 3
    for line in lines:
        parsed(shlex.split(line.replace(" N", " 8")))


@pytest.mark.parametrize("composition", COMPOSITIONS)
def test_services_are_pinned_checked_and_on_loopback(composition):
    found = services(composition)
    assert ("grafana" in found) == ("prometheus" in found) == (composition == "monitoring")
    for name, service in found.items():
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"]), name
        assert "healthcheck" in service or name == "setup", name
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}, name
        for volume in service.get("volumes", []):
            assert volume["type"] == "volume" or Path(volume["source"]).exists(), name
    assert not found["projector"].keys() & {"ports", "container_name"}, "it could not be scaled"


def test_compose_runs_the_versions_that_the_tests_do():
    tags = {name: one.get("image", "").split(":")[-1] for name, one in services("compose").items()}
    assert tags["kafka"] == jars.KAFKA
    assert tags["connect"] == jars.DEBEZIUM
    assert tags["neo4j"] == f"{jars.NEO4J}-community"


def test_a_password_reaches_both_ends_and_connect_gets_it_from_a_provider():
    chosen = {"PIPELINE_POSTGRES_PASSWORD": "p@ss/1", "PIPELINE_NEO4J_PASSWORD": "graph-pass"}
    chosen["PIPELINE_CONNECTOR_PASSWORD"] = "p@ss/2"
    rendered = json.loads(compose("config", "--format", "json", **chosen))["services"]
    env = {name: service["environment"] for name, service in rendered.items()}
    ours, connect = env["setup"], env["connect"]
    assert env["neo4j"]["NEO4J_AUTH"] == f"neo4j/{ours['NEO4J_PASSWORD']}" == "neo4j/graph-pass"
    assert env["postgres"]["POSTGRES_PASSWORD"] == ours["LINEAGE_POSTGRES_PASSWORD"] == "p@ss/1"
    provider, name = PROVIDED_PASSWORD.strip("${}").split(":")
    assert provider == connect["CONNECT_CONFIG_PROVIDERS"]
    assert re.fullmatch(connect["CONNECT_CONFIG_PROVIDERS_ENV_PARAM_ALLOWLIST_PATTERN"], name)
    assert connect[name] == ours["LINEAGE_CONNECTOR_PASSWORD"] == "p@ss/2"
    assert "p@ss/1" not in connect.values()
    for address in "LINEAGE_POSTGRES_URL", "LINEAGE_CONNECT_URL", "NEO4J_URI":
        assert urlsplit(ours[address]).hostname in rendered["setup"]["depends_on"]


def test_redpanda_takes_kafkas_address_and_none_of_its_data():
    kafka, redpanda = services("compose")["kafka"], services("redpanda")["kafka"]
    address = services("redpanda")["setup"]["environment"]["LINEAGE_KAFKA_BOOTSTRAP_SERVERS"]
    assert kafka["environment"]["KAFKA_ADVERTISED_LISTENERS"] == f"PLAINTEXT://{address}"
    assert f"--advertise-kafka-addr={address}" in redpanda["command"]
    assert [volume["source"] for volume in redpanda["volumes"]] == ["redpanda"]


def test_prometheus_looks_for_the_services_that_compose_has():
    config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
    projectors, api = config["scrape_configs"]
    (lookup,) = projectors["dns_sd_configs"]
    assert services("monitoring")[lookup["names"][0]]["command"][0] == "run"
    host, port = api["static_configs"][0]["targets"][0].split(":")
    assert services("monitoring")[host]["command"][0] == "serve"
    assert lookup["port"] == int(port) == metrics.DEFAULT_PORT


@pytest.mark.parametrize("kustomization", KUSTOMIZATIONS)
def test_every_pod_is_restricted_and_limited_and_can_write_to_tmp(kustomization):
    found = pods(kustomization)
    assert len(found) == 4
    for pod in (one["spec"] for one in found.values()):
        (container,) = pod["containers"]
        assert pod["enableServiceLinks"] is pod["automountServiceAccountToken"] is False
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        assert container["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        assert container["image"] == f"lineage-pipeline:{PROJECT['project']['version']}"
        assert container["resources"]["limits"]["memory"]
        scratch = {volume["name"] for volume in pod["volumes"] if "emptyDir" in volume}
        mounts = container["volumeMounts"]
        assert [one["mountPath"] for one in mounts if one["name"] in scratch] == ["/tmp"]


@pytest.mark.parametrize("kustomization", KUSTOMIZATIONS)
def test_each_selector_picks_the_pods_of_its_own_name(kustomization):
    for (kind, name), one in objects(kustomization).items():
        if kind in ("Deployment", "Service", "PodDisruptionBudget"):
            labels = one["spec"]["selector"].get("matchLabels", one["spec"]["selector"])
            assert [n for n, pod in pods(kustomization).items() if selects(labels, pod)] == [name]


def test_keda_scales_the_projector_up_to_the_count_that_setup_is_given():
    found = objects("secured")
    setup = next(one for one in containers("secured") if one.args[0] == "setup")
    scaler = found["ScaledObject", "lineage-projector"]["spec"]
    assert scaler["maxReplicaCount"] == parsed(setup.args)["partitions"] == 8
    assert "replicas" not in found["Deployment", scaler["scaleTargetRef"]["name"]]["spec"]
    (trigger,) = scaler["triggers"]
    login = found["TriggerAuthentication", trigger["authenticationRef"]["name"]]["spec"]
    named = {value for key, value in trigger["metadata"].items() if key.endswith("FromEnv")}
    assert named | {one["name"] for one in login["env"]} <= setup.env.keys()
    for one in login["secretTargetRef"]:
        assert f"{setup.secrets}/{one['key']}" in setup.env.values()


def test_the_pod_monitor_scrapes_the_metrics_port_of_both_deployments():
    monitor = objects("secured")["PodMonitor", "lineage"]["spec"]
    (endpoint,), (among,) = monitor["podMetricsEndpoints"], monitor["selector"]["matchExpressions"]
    scraped = {
        name: port["containerPort"]
        for name, pod in pods("secured").items()
        if selects(monitor["selector"]["matchLabels"], pod)
        and pod["metadata"]["labels"][among["key"]] in among["values"]
        for port in pod["spec"]["containers"][0]["ports"]
        if port["name"] == endpoint["port"]
    }
    assert scraped == dict.fromkeys(["lineage-projector", "lineage-api"], metrics.DEFAULT_PORT)
