"""The programs that read the deployment's files, downloaded once."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from pipeline.local import programs
from pipeline.local.cache import downloads_for
from tests.support.servers import _cache

ROOT = Path(__file__).parents[2]


def output(*argv, cwd=ROOT, env=None):
    done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compose(*arguments, **variables):
    folder = programs._install(_cache(), "docker-compose-5", "docker-compose 5.*", alone=True)
    env = {"PATH": os.environ["PATH"], **variables}
    return output(folder / "bin/docker-compose", "--env-file", os.devnull, *arguments, env=env)


def kustomize(path):
    spec = "kubernetes-client 1.34.*"
    folder = programs._install(_cache(), "kubernetes-client-1.34", spec, alone=True)
    return output(folder / "bin/kubectl", "kustomize", path)


@cache
def prometheus_program(name):
    """The machine's own, or Debian's, since conda-forge's Prometheus has no promtool."""
    if found := shutil.which(name):
        return found
    assert shutil.which("apt-get"), f"this test needs {name} on the PATH"
    return _cache().once("prometheus", _unpack_prometheus) / "usr/bin" / name


def _unpack_prometheus(folder, _):
    """Not installed, which would need root and would start a server."""
    downloads = downloads_for(folder)
    (downloads / "lists/partial").mkdir(parents=True, exist_ok=True)
    apt = "apt-get", "-qq", f"-oDir::State::Lists={downloads}/lists", f"-oDir::Cache={downloads}"
    output(*apt, "update")
    for package in "prometheus", "promtool":  # newer releases package them apart
        if not (folder / "usr/bin" / package).exists():
            output(*apt, "download", package, cwd=downloads)
            output("dpkg-deb", "--extract", max(downloads.glob(f"{package}_*.deb")), folder)
