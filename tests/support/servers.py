"""Servers that a pipeline should not be pointed at, for as long as a `with` block lasts."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pipeline.local import account, programs
from pipeline.local.cache import Cache
from pipeline.local.home import user_folder
from tests.support.rig import free_port
from tests.support.waiting import until

_OWNER = account.postgres_account()  # neither program runs as root
_AS_OWNER = {"user": _OWNER.pw_uid, "group": _OWNER.pw_gid} if _OWNER else {}


def _cache():
    return Cache(user_folder("LINEAGE_CACHE_DIR", "XDG_CACHE_HOME", ".cache"), print, Event())


@contextmanager
def _folder():
    with tempfile.TemporaryDirectory() as folder:
        if _OWNER:
            os.chown(folder, _OWNER.pw_uid, _OWNER.pw_gid)
        yield Path(folder)


@contextmanager
def _serving(argv, folder, url):
    def answers():
        assert server.poll() is None
        with suppress(psycopg.OperationalError), psycopg.connect(url):
            return True

    with subprocess.Popen(argv, cwd=folder, **_AS_OWNER) as server:
        try:
            until(answers)
            yield url
        finally:
            server.terminate()


def replica(*options):
    """A standby that waits for a primary which never comes."""
    return server(*options, standby=True)


@contextmanager
def server(*options, standby=False):
    programs_folder, port = programs.postgres_bin(_cache(), None), free_port()
    with _folder() as folder:
        initdb = [
            programs_folder / "initdb",
            "--encoding=UTF8",
            "-U",
            "test",
            "-A",
            "trust",
            "--no-sync",
            "--no-locale",
            "data",
        ]
        subprocess.run(initdb, cwd=folder, check=True, **_AS_OWNER)
        if standby:
            (folder / "data" / "standby.signal").touch()
        argv = [
            programs_folder / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-p",
            str(port),
        ]
        with _serving(
            [*argv, *options], folder, f"postgresql://test@127.0.0.1:{port}/postgres"
        ) as url:
            yield url


@contextmanager
def pgbouncer(url, *settings):
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "this test needs pgbouncer"
    login, port = conninfo_to_dict(url), free_port()
    with _folder() as folder:
        (folder / "pooler.ini").write_text(
            f"[databases]\n* = {' '.join(f'{key}={value}' for key, value in login.items())}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n"
            "auth_type = any\nunix_socket_dir =\n" + "\n".join(settings)
        )
        with _serving([program, "pooler.ini"], folder, make_conninfo(url, port=port)) as pooled:
            yield pooled
