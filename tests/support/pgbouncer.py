"""A PgBouncer of the tests' own, in transaction mode, on loopback."""

import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.postgres import NOT_AS_ROOT
from support.programs import free_port
from support.waiting import until

MISSING = "needs pgbouncer on PATH (apt install pgbouncer)"
PROGRAM = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")

# Round robin hands a client another server connection each time, so nothing works by luck.
_SETTINGS = """
[databases]
* = host=127.0.0.1 port={server_port}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = plain
auth_file = users
pool_mode = transaction
server_round_robin = 1
server_login_retry = 1
"""


class PgBouncer:
    """Stands before every database of a `Postgres`."""

    def __init__(self, postgres):
        if not PROGRAM:
            pytest.skip(MISSING)
        self.port = free_port()
        self.process = None
        self._postgres = postgres
        self._directory = Path(tempfile.mkdtemp(prefix="memspool-pgbouncer-"))

    def __enter__(self):
        if NOT_AS_ROOT:
            shutil.chown(self._directory, "nobody")
        (self._directory / "users").write_text(f'"memspool" "{self._postgres.password}"\n')
        self.start()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self._directory)

    def start(self):
        self._write_settings()
        with (self._directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [PROGRAM, "settings.ini"], cwd=self._directory, stderr=log, **NOT_AS_ROOT
            )
        until(self._listens)

    def point_at(self, postgres):
        """Send clients to another server, as a failover manager does."""
        self._postgres = postgres
        self._write_settings()
        self.process.send_signal(signal.SIGHUP)

    def url(self, direct):
        """Return the URL that reaches the same database through the pooler."""
        return direct.replace(f":{self._postgres.port}/", f":{self.port}/")

    def log(self):
        return (self._directory / "log").read_text()

    def _write_settings(self):
        settings = _SETTINGS.format(server_port=self._postgres.port, port=self.port)
        (self._directory / "settings.ini").write_text(settings)

    def _listens(self):
        assert self.process.poll() is None, self.log()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
