"""Runs the services of docker-compose.yml as plain processes, with no Docker engine.

Commands, variables and health checks are the file's own, and the entry point is the Dockerfile's.
Only host names, ports and paths are substituted.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.postgres import PROGRAMS
from support.programs import free_port
from support.waiting import until

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def config(env_file):
    """What `docker-compose config` makes of the file."""
    if not shutil.which("docker-compose"):
        pytest.skip("needs docker-compose on PATH (conda-forge's docker-compose; no engine)")
    command = ["docker-compose", "--env-file", env_file, "config", "--format", "json"]
    bare = {name: os.environ[name] for name in ("PATH", "HOME")}
    return subprocess.run(command, cwd=ROOT, env=bare, capture_output=True, text=True, check=False)


class Services:
    def __init__(self, services, directory):
        if not PROGRAMS or not shutil.which("redis-server"):
            pytest.skip("needs PostgreSQL and Redis (apt install postgresql redis-server)")
        self._services = services
        self._directory = directory
        self._data = Path(tempfile.mkdtemp(prefix="memspool-compose-", dir="/tmp"))
        self._ports = {}
        self._running = {}

    def start(self, name):
        """`worker-2` is a second instance of `worker`."""
        service = self._service(name)
        command = [self._here(name, word) for word in service["command"]]
        if "build" in service:
            command = [*json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.M)[1]), *command]
        options = self._prepare_postgres() if name == "postgres" else {}
        with (self._directory / f"{name}.log").open("ab") as log:
            self._running[name] = subprocess.Popen(
                command,
                env=self.environment(name),
                cwd=self._data,
                stdout=log,
                stderr=log,
                **options,
            )

    def stop(self, name):
        process = self._running.pop(name)
        process.send_signal(signal.SIGINT if name == "postgres" else signal.SIGTERM)
        try:
            return process.wait(30)
        finally:
            process.kill()

    def healthy(self, name):
        kind, *words = self._service(name)["healthcheck"]["test"]
        words = [self._here(name, word) for word in words]
        command = ["sh", "-c", *words] if kind == "CMD-SHELL" else words
        done = subprocess.run(command, env=self.environment(name), capture_output=True, check=False)
        return done.returncode == 0

    def up(self, *names):
        for name in names:
            self.start(name)
        for name in names:
            until(lambda name=name: self._running[name].poll() is not None or self.healthy(name))
            assert self._running[name].poll() is None, self.log(name)

    def environment(self, name):
        service = self._service(name)
        programs = os.pathsep.join([str(Path(sys.executable).parent), str(PROGRAMS)])
        image = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
        if name == "postgres":
            image |= {"PGDATA": str(self._data / "data"), "PGPORT": str(self.port(name, 5432))}
        if "build" in service:
            mounts = {volume["target"]: volume["source"] for volume in service.get("volumes", ())}
            home = re.search(r"HERMES_HOME=(\S+)", DOCKERFILE)[1]
            image["HERMES_HOME"] = mounts.get(home, str(self._directory / name))
            image["MEMSPOOL_EMBEDDING_MODEL"] = "none"
            image["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
        own = {key: self._here(name, value) for key, value in service["environment"].items()}
        return image | own

    def port(self, name, inside):
        return self._ports.setdefault((name, str(inside)), free_port())

    def log(self, name):
        return (self._directory / f"{name}.log").read_text()

    def close(self):
        for name in sorted(self._running, key=("postgres", "redis").__contains__):
            self.stop(name)
        shutil.rmtree(self._data)

    def _service(self, name):
        return self._services[name.partition("-")[0]]

    def _here(self, name, text):
        def local(found):
            host = found["host"]
            return f"{'@127.0.0.1:' if host else ''}{self.port(host or name, found['port'])}"

        text = re.sub(r"(?:@(?P<host>\w+):)?\b(?P<port>5432|6379|5555|8765|9555)\b", local, text)
        text = text.replace("0.0.0.0", "127.0.0.1").replace("$$", "$")
        return str(self._directory) if text == "/tmp" else text

    def _prepare_postgres(self):
        """What the image's entry point does with a new volume. Returns whom to run as."""
        user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
        if user:
            shutil.chown(self._data, "nobody")
        script = """
            [ -d "$PGDATA" ] && exit
            echo "$POSTGRES_PASSWORD" > password
            initdb -U "$POSTGRES_USER" --pwfile password -A scram-sha-256 -E UTF8 --no-sync
            echo "unix_socket_directories = ''" >> "$PGDATA/postgresql.conf"
            echo "CREATE DATABASE $POSTGRES_DB" | postgres --single postgres
        """
        environment = self.environment("postgres")
        command = ["sh", "-ec", script]
        subprocess.run(
            command, env=environment, cwd=self._data, check=True, capture_output=True, **user
        )
        return user
