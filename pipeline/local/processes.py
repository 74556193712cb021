"""Child processes that outlive the command which started them, and can be found again."""

import os
import pwd
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import psutil

from pipeline.errors import CannotRun
from pipeline.limits import within

Argv = Sequence[str | Path]

# Inherited, so that a process's descendants can be known when it has gone.
_MARKER = "_LINEAGE_LOCAL_PROCESS"
# Held so that children are reaped when they end, rather than reported as leaked.
_children: dict[int, subprocess.Popen[bytes]] = {}


class Cancelled(Exception):
    """The work was given up, because of Ctrl-C or a failure beside it."""


@dataclass(frozen=True)
class Process:
    """One named process. Its record holds the pid and start time, since pids get reused."""

    name: str
    record: Path
    log: Path

    def start(
        self,
        argv: Argv,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        account: pwd.struct_passwd | None = None,
        umask: int = -1,
    ) -> subprocess.Popen[bytes]:
        if not self.running():
            self.stop()  # A predecessor that crashed may have left children.
        _reap()  # Postgres takes an unreaped predecessor for a live one.
        with suppress(FileNotFoundError):
            self.log.replace(self.log.with_suffix(".previous.log"))
        try:
            with self.log.open("ab") as log:
                child = subprocess.Popen(
                    argv,
                    cwd=cwd,
                    env={**(os.environ if env is None else env), _MARKER: self._marker},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    umask=umask,
                    user=account.pw_uid if account else None,
                    group=account.pw_gid if account else None,
                    extra_groups=[] if account else None,
                )
        except OSError as error:
            raise CannotRun(
                f"Could not start {self.name}: {error}. Check that {argv[0]} can be run."
            ) from error
        try:
            self.record.write_text(f"{child.pid} {_start_time(child.pid)}")
        except BaseException:
            child.kill()  # Without a record, nothing would ever stop it.
            child.wait()
            raise
        _children[child.pid] = child
        return child

    def run(
        self,
        argv: Argv,
        cancel: Event,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        account: pwd.struct_passwd | None = None,
        umask: int = -1,
    ) -> bool:
        """Run to the end and say whether it succeeded."""
        self.stop(signal.SIGKILL)  # A command that was killed leaves its step running.
        try:
            child = self.start(argv, cwd=cwd, env=env, account=account, umask=umask)
            while child.poll() is None:
                if cancel.wait(0.05):
                    raise Cancelled
            return child.returncode == 0
        finally:
            self.stop(signal.SIGKILL)

    def running(self) -> bool:
        return self._find() is not None

    def stop(self, *signals: signal.Signals, grace: float = 5) -> None:
        """Send each signal in turn, `grace` seconds apart, then kill whatever is left."""
        if process := self._find():
            family = {process}
            for number in signals:
                with suppress(psutil.NoSuchProcess):
                    family.update(process.children(recursive=True))
                    process.send_signal(number)
                if _ended({process}, seconds=grace):
                    break
            self._kill(family | _kill_group(process.pid))
        while self.record.exists() and (orphans := self._orphans()):
            self._kill(orphans)
        self.record.unlink(missing_ok=True)
        _reap()

    def failure(self, problem: str) -> CannotRun:
        """An error that ends with the last lines of the log, leaving out stack frames."""
        lines = self.log.read_text(errors="replace").splitlines() if self.log.exists() else []
        telling = [line for line in lines if line.strip() and not line.startswith("\t")][-12:]
        # Java puts the root cause at the end of a long line.
        short = [line if len(line) < 500 else f"{line[:200]} ... {line[-300:]}" for line in telling]
        return CannotRun("\n  ".join([f"{problem} The end of {self.log}:", *short]))

    @property
    def _marker(self) -> str:
        return str(self.record.resolve())

    def _kill(self, family: set[psutil.Process]) -> None:
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        if not _ended(family, seconds=30):
            pid = min(member.pid for member in family)
            raise CannotRun(f"{self.name} (pid {pid}) outlived SIGKILL. Look for a stuck disk.")

    def _orphans(self) -> set[psutil.Process]:
        """Not found by their group: a stranger may have its number by now, and some leave it."""
        found, marker = set(), self._marker
        for pid in set(psutil.pids()) - {os.getpid()}:
            with suppress(OSError, psutil.Error):
                process = psutil.Process(pid)
                if process.environ().get(_MARKER) == marker or self._has_our_log(pid):
                    found.add(process)
        return set(filter(_alive, found))

    def _has_our_log(self, pid: int) -> bool:
        """As its standard error. Postgres writes its title over its environment."""
        return Path(f"/proc/{pid}/fd/2").samefile(self.log)

    def _find(self) -> psutil.Process | None:
        try:
            pid, started = self.record.read_text().split()
            process = psutil.Process(int(pid))
        except (FileNotFoundError, ValueError, psutil.NoSuchProcess):
            return None
        return process if _start_time(process.pid) == started and _alive(process) else None


def _start_time(pid: int) -> str | None:
    try:
        if not psutil.LINUX:
            return str(psutil.Process(pid).create_time())
        # Ticks since boot, because psutil's figure moves whenever the clock is set.
        ticks = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19]
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except (OSError, psutil.Error):
        return None
    return f"{boot}+{int(ticks)}"


def _alive(process: psutil.Process) -> bool:
    try:
        # A JVM shows as a zombie while its last threads still hold ports and file locks.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False


def _kill_group(leader: int) -> set[psutil.Process]:
    """Kill a process group at one stroke, and return those of it that have yet to end.

    A list of children misses one that is born after it was made, as initdb's often are.
    """
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies.
        os.killpg(leader, signal.SIGKILL)
    members = set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) == leader:
                members.add(psutil.Process(pid))
    return members


def _ended(processes: set[psutil.Process], seconds: float) -> bool:
    return within(seconds, lambda: not any(map(_alive, processes)), 0.02)


def _reap() -> None:
    for pid, child in list(_children.items()):
        if child.poll() is not None:
            _children.pop(pid, None)


def environment_without(*prefixes: str) -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if not key.startswith(prefixes)}
