"""Java, Maven and Postgres: the machine's own where they fit, otherwise from conda-forge."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from pipeline.errors import CannotRun
from pipeline.local import account
from pipeline.local.cache import NETWORK_ADVICE, Cache, downloads_for
from pipeline.local.processes import Argv, Process

OLDEST_JAVA = 17
OLDEST_MAVEN = (3, 6, 3)
POSTGRES_VERSIONS = range(15, 19)

# Packagers keep the server's programs off the PATH.
_POSTGRES_PLACES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql@*/bin",
    "usr/local/opt/postgresql@*/bin",
)


def java_home(cache: Cache, oldest: int = OLDEST_JAVA) -> Path:
    for java in _candidates("java", os.environ.get("JAVA_HOME")):
        said = _output([java, "-XshowSettings:properties", "-version"])
        version = re.search(r"java\.specification\.version = (\d+)", said)
        home = re.search(r"java\.home = (.+)", said)
        if version and home and int(version[1]) >= oldest:
            return Path(home[1])
    return _install(cache, "openjdk-21", "openjdk 21.*") / "lib" / "jvm"


def maven(cache: Cache, env: Mapping[str, str]) -> Path:
    for mvn in _candidates("mvn", os.environ.get("MAVEN_HOME")):
        version = re.search(r"Maven (3)\.(\d+)\.(\d+)", _output([mvn, "-B", "--version"], env))
        if version and tuple(map(int, version.groups())) >= OLDEST_MAVEN:
            return mvn
    # Without its dependencies, which are a second JDK.
    return _install(cache, "maven-3", "maven 3.*", alone=True) / "bin" / "mvn"


def postgres_bin(cache: Cache, major: int | None) -> Path:
    """The folder of the server's programs. Existing data needs the `major` that wrote it."""
    major = major or _chosen_postgres()
    fitting = [major] if major else POSTGRES_VERSIONS
    for folder in _postgres_candidates():
        if (folder / "initdb").exists() and account.reachable(folder):
            version = re.search(r"\) (\d+)", _output([folder / "postgres", "--version"]))
            if version and int(version[1]) in fitting:
                return folder
    cache.path.mkdir(parents=True, exist_ok=True)
    if not account.reachable(cache.path):
        cache = replace(cache, path=account.open_folder(account.OPEN_CACHE))
    return _install(cache, f"postgresql-{fitting[-1]}", f"postgresql {fitting[-1]}.*") / "bin"


def _chosen_postgres() -> int | None:
    chosen = os.environ.get("LINEAGE_LOCAL_POSTGRES", "").strip()
    if chosen and chosen not in map(str, POSTGRES_VERSIONS):
        first, *_, last = POSTGRES_VERSIONS
        raise CannotRun(f"LINEAGE_LOCAL_POSTGRES must be a major version from {first} to {last}.")
    return int(chosen) if chosen else None


def _may_use_the_machines() -> bool:
    return os.environ.get("LINEAGE_LOCAL_PROGRAMS") != "download"


def _candidates(program: str, home: str | None = None) -> Iterator[Path]:
    if _may_use_the_machines():
        if home:
            yield Path(home, "bin", program)
        if found := shutil.which(program):
            yield Path(found).absolute()


def _postgres_candidates() -> Iterator[Path]:
    yield from (program.resolve().parent for program in _candidates("postgres"))
    if _may_use_the_machines():
        for pattern in _POSTGRES_PLACES:
            yield from sorted(Path("/").glob(pattern), reverse=True)


def _output(argv: Argv, env: Mapping[str, str] | None = None) -> str:
    """What a program says about itself, or nothing if it does not work."""
    try:
        done = subprocess.run(
            argv, env=env, capture_output=True, text=True, errors="replace", timeout=60, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout + done.stderr


def _install(cache: Cache, name: str, spec: str, alone: bool = False) -> Path:
    def fill(prefix: Path, step: Process) -> None:
        cache.progress(f"Downloading {name} from conda-forge")
        packages = downloads_for(prefix)
        script = Path(__file__).with_name("conda.py")
        argv: Argv = [sys.executable, "-P", script, prefix, packages, spec, *["--alone"] * alone]
        # The umask lets the account that runs Postgres read what root installs.
        if not step.run(argv, cache.cancel, umask=0o022):
            raise step.failure(f"Could not install {name} from conda-forge. {NETWORK_ADVICE}")

    return cache.once(name, fill)
