"""Our containers as Compose and Kustomize render them, in one shape."""

import json
import re
from dataclasses import dataclass
from functools import cache
from urllib.parse import urlsplit

import yaml

from tests.deploy.tools import ROOT, compose, kustomize

DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
IMAGE_ENV = dict(re.findall(r"^ENV (\w+)=(\S+)$", DOCKERFILE.rpartition("\nFROM ")[2], re.M))
KUBERNETES = ROOT / "deploy/kubernetes"
KUSTOMIZATIONS = sorted(path.parent.name for path in KUBERNETES.glob("*/kustomization.yaml"))
COMPOSITIONS = {
    "compose": (),
    "monitoring": ("--profile", "monitoring"),
    "redpanda": ("-f", "docker-compose.yml", "-f", "docker-compose.redpanda.yml"),
}


@dataclass(frozen=True)
class Container:
    args: list[str]
    env: dict[str, str]
    probes: list[tuple[int, str]]  # port and path
    secrets: str | None = None  # the folder where they are mounted


@cache
def services(composition):
    return json.loads(compose(*COMPOSITIONS[composition], "config", "--format", "json"))["services"]


@cache
def objects(kustomization):
    found = yaml.safe_load_all(kustomize(KUBERNETES / kustomization))
    return {(one["kind"], one["metadata"]["name"]): one for one in found}


def pods(kustomization):
    found = {}
    for (kind, name), one in objects(kustomization).items():
        if kind in ("Deployment", "Job", "CronJob"):
            found[name] = one["spec"].get("jobTemplate", one)["spec"]["template"]
    return found


def containers(deployment):
    if deployment in COMPOSITIONS:
        return [_of_service(one) for one in services(deployment).values() if "build" in one]
    return [_of_pod(pod["spec"], objects(deployment)) for pod in pods(deployment).values()]


def _of_service(service):
    check = " ".join(service.get("healthcheck", {}).get("test", []))
    urls = map(urlsplit, re.findall(r"http://[^']+", check))
    env = IMAGE_ENV | service["environment"]
    return Container(service["command"], env, [(url.port, url.path) for url in urls])


def _of_pod(pod, beside):
    (container,) = pod["containers"]
    env = dict(IMAGE_ENV)
    for source in container["envFrom"]:
        env |= beside["ConfigMap", source["configMapRef"]["name"]]["data"]
    env |= {one["name"]: one["value"] for one in container.get("env", [])}
    args = [re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], arg) for arg in container["args"]]
    ports = {port["name"]: port["containerPort"] for port in container.get("ports", [])}
    asked = [probe["httpGet"] for key, probe in container.items() if key.endswith("Probe")]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    (secrets,) = (mounts[volume["name"]] for volume in pod["volumes"] if "secret" in volume)
    return Container(args, env, [(ports[get["port"]], get["path"]) for get in asked], secrets)
