"""The folder in which one stack keeps its ports, passwords, data and logs."""

import hmac
import json
import os
import secrets
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from pipeline.errors import CannotRun
from pipeline.local import ports
from pipeline.local.processes import Process

_FOLDERS = ("kafka", "connect", "neo4j", "logs", "run", "postgres")
_PORTS = ("postgres", "kafka", "controller", "connect", "neo4j")


@dataclass(frozen=True, repr=False)
class Access:
    ports: dict[str, int]
    postgres_password: str
    neo4j_password: str

    @property
    def connector_password(self) -> str:
        """Of the connectors' roles. It tells nothing of the superuser's, which is random."""
        return hmac.new(self.postgres_password.encode(), b"connector", "sha256").hexdigest()


def new_access() -> Access:
    chosen: dict[str, int] = {}
    for name in _PORTS:
        chosen[name] = ports.choose(avoid=chosen.values())
    return Access(chosen, secrets.token_hex(16), secrets.token_hex(16))


def user_folder(override: str, xdg: str, fallback: str) -> Path:
    if chosen := os.environ.get(override):
        return Path(chosen).expanduser().resolve()
    return (Path(os.environ.get(xdg) or Path.home() / fallback) / "lineage-pipeline").resolve()


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, readable by its owner alone."""
    partial = path.with_name(f"{path.name}.partial")
    partial.touch(mode=0o600)
    partial.write_text(text)
    partial.replace(path)


@dataclass(frozen=True)
class Home:
    path: Path

    @property
    def _file(self) -> Path:
        return self.path / "stack.json"

    def exists(self) -> bool:
        return self._file.exists()

    def create(self) -> None:
        if not self.exists():
            # Erasing deletes these names, so they must not be someone else's.
            if found := [name for name in _FOLDERS if os.path.lexists(self.path / name)]:
                raise CannotRun(
                    f"{self.path} already holds {', '.join(found)}, but no local stack. "
                    "Set LINEAGE_LOCAL_HOME to an empty folder."
                )
            self.save(new_access())
        for name in _FOLDERS:
            if name != "postgres":  # That one may need another owner and another place.
                (self.path / name).mkdir(mode=0o700, exist_ok=True)

    def access(self) -> Access:
        try:
            return Access(**json.loads(self._file.read_text()))
        except FileNotFoundError:
            raise CannotRun(
                f"There is no local stack in {self.path}. Run `lineage local up`."
            ) from None
        except (ValueError, TypeError):
            raise CannotRun(
                f"{self._file} is damaged. Start afresh with `lineage local down --erase`."
            ) from None

    def save(self, access: Access) -> None:
        write_private(self._file, json.dumps(asdict(access), indent=2))

    def process(self, name: str) -> Process:
        return Process(name, self.path / "run" / f"{name}.pid", self.path / "logs" / f"{name}.log")

    def recorded(self) -> list[str]:
        return [record.stem for record in self.path.glob("run/*.pid")]

    def erase(self) -> None:
        for folder in (self.path / name for name in _FOLDERS):
            if folder.is_symlink():
                folder.unlink()
            elif folder.exists():
                shutil.rmtree(folder)
        self._file.unlink()  # Last, so that an interrupted erase can be repeated.
