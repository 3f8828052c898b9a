"""Reaches the embedded daemon, and starts it when it does not answer.

`hindsight-embed` does the starting, as it does for Hermes, so the port and the database are the
same. It detaches the daemon, and has a lock against two starts.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import httpx

from memspool.config.editing import update_env
from memspool.config.files import read_env
from memspool.config.profile import state_dir
from memspool.config.sources import HomeFiles
from memspool.errors import SettingsError
from memspool.providers.daemon import is_stopped
from memspool.providers.hindsight.api import Server
from memspool.providers.hindsight.settings import HindsightSettings
from memspool.providers.network import Network
from memspool.providers.outcomes import Misconfigured, Starting

_LAUNCHER = Path(__file__).with_name("launch.py")
_WAIT_SECONDS = 10.0  # enough to find a daemon that runs already
_PAUSE_SECONDS = 60.0  # a start loads models for a long while, even one that fails


class Embedded(Server):
    """The daemon on this machine, started on demand by `launch.py`."""

    def __init__(self, settings: HindsightSettings, files: HomeFiles) -> None:
        if os.geteuid() == 0:
            raise Misconfigured(
                "Hindsight's embedded database does not run as root; run Memspool as an ordinary "
                "user, or set mode in hindsight/config.json to cloud or local_external"
            )
        super().__init__(settings, files)
        self._log = state_dir(files.home) / "hindsight.log"
        self._lock = threading.Lock()
        self._launcher: subprocess.Popen[bytes] | None = None
        self._url: str | None = None
        self._failed_at: float | None = None
        self._settings_handed_over = False

    def _address(self, wait: float) -> str:
        if (url := self._url) and _listens(url):
            return url
        with self._lock:
            self._url = None
            launcher = self._launcher = self._launcher or self._launch()
        with suppress(subprocess.TimeoutExpired):
            launcher.wait(wait or _WAIT_SECONDS)
        with self._lock:
            if launcher.poll() is not None and self._launcher is launcher:
                self._launcher = None  # of the threads that waited, this is the first
                self._take_answer(launcher)
            if launcher.returncode:
                raise self._failure()
            if self._url is None:
                raise Starting(f"Hindsight's daemon is starting; its log is {self._log}")
            return self._url

    def _take_answer(self, launcher: subprocess.Popen[bytes]) -> None:
        url = launcher.communicate()[0].decode().strip()
        if launcher.returncode:
            self._failed_at = time.monotonic()
            return
        if url not in self._apis:
            self._open(url, None, f"its log, {self._profile_file('log')}")
        self._url = url

    def _launch(self) -> subprocess.Popen[bytes]:
        if self._failed_at and time.monotonic() < self._failed_at + _PAUSE_SECONDS:
            raise self._failure()
        python = _python()
        environment = {**os.environ, **self._files.env, **Network.of(self._files).variables}
        if python != sys.executable:
            environment.pop("PYTHONPATH", None)
        grace = str(self._settings.port_health_grace_timeout)
        environment.setdefault("HINDSIGHT_EMBED_PORT_HEALTH_GRACE_TIMEOUT", grace)
        wanted = _daemon_settings(self._settings)
        try:
            request = {
                "profile": self._settings.profile,
                "settings": {name: value for name, value in wanted.items() if value},
                "restart": self._hand_over(wanted),
            }
            return self._spawn(python, environment, json.dumps(request).encode())
        except SettingsError as error:
            raise Misconfigured(str(error)) from None
        except OSError as error:
            raise Misconfigured(f"Hindsight's daemon cannot be started: {error}") from None

    def _spawn(
        self, python: str, environment: dict[str, str], request: bytes
    ) -> subprocess.Popen[bytes]:
        self._log.touch(mode=0o600)
        read_end, write_end = os.pipe()
        with open(read_end, "rb") as stdin, self._log.open("wb") as log:  # noqa: PTH123
            with open(write_end, "wb") as pipe:  # noqa: PTH123
                pipe.write(request)
            return subprocess.Popen(
                [python, "-P", str(_LAUNCHER)],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._files.home,
                env=environment,
                start_new_session=True,
                umask=0o077,  # it writes the model's key to a file
            )

    def _hand_over(self, wanted: dict[str, str | None]) -> bool:
        """Put the settings in the daemon's own file. True if it had others, and must restart.

        Only once: two homes that differ over one daemon must not restart it in turns for ever.
        """
        path = self._profile_file("env")
        saved = read_env(path)
        changes = {k: value for k, value in wanted.items() if (saved.get(k) or None) != value}
        restart = bool(changes and not self._settings_handed_over and update_env(path, changes))
        self._settings_handed_over = True
        return restart

    def _profile_file(self, suffix: str) -> Path:
        return Path.home() / ".hindsight" / "profiles" / f"{self._settings.profile}.{suffix}"

    def _failure(self) -> Misconfigured:
        return Misconfigured(
            f"Hindsight's daemon did not start; {self._log} and {self._profile_file('log')} say "
            "why. Check the llm_ settings in hindsight/config.json"
        )


def _daemon_settings(settings: HindsightSettings) -> dict[str, str | None]:
    """Return the daemon's variables. None clears one; with no `llm_provider`, its model stays."""
    provider = settings.llm_provider
    like_openai = provider in ("openai_compatible", "openrouter")
    model = {
        "HINDSIGHT_API_LLM_PROVIDER": "openai" if like_openai else provider,
        "HINDSIGHT_API_LLM_MODEL": settings.llm_model,
        "HINDSIGHT_API_LLM_BASE_URL": settings.llm_url,
        "HINDSIGHT_API_LLM_API_KEY": settings.llm_key,
    }
    return {
        **{name: value for name, value in model.items() if provider or value},
        "HINDSIGHT_EMBED_DAEMON_IDLE_TIMEOUT": str(settings.idle_timeout),
    }


def _python() -> str:
    """Find a Python that has `hindsight-embed`: this one, or that of the program on PATH."""
    if find_spec("hindsight_embed"):
        return sys.executable
    program = shutil.which("hindsight-embed")
    if program and (python := Path(program).resolve().with_name("python")).exists():
        return str(python)
    raise Misconfigured(
        "Hindsight's embedded mode needs its program; run `pip install hindsight-all 'openai<3'` "
        "beside Memspool, or in an environment whose hindsight-embed is on PATH"
    )


def _listens(url: str) -> bool:
    """Say whether the daemon is still there, as it may have been stopped or have exited idle."""
    address = httpx.URL(url)
    return not is_stopped(address.host, address.port or 80)
