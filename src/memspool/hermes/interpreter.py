"""Finds the Python that runs Hermes, and whether it can import Memspool."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote

from memspool.errors import MemspoolError, SettingsError

_PROBE = "import memspool.hermes.install"
_PROBE_SECONDS = 60
_MOST_WRAPPERS = 5
_PYTHON = re.compile(r"(python|pypy)[\d.]*")


class CannotImport(MemspoolError):
    """Hermes's Python cannot import Memspool. `command` would install it there."""

    def __init__(self, cause: str, command: str) -> None:
        super().__init__(
            f"{cause}. Nothing was changed. Run this, and install again:\n\n  {command}"
        )
        self.cause, self.command = cause, command


def find(hermes: Path | None) -> Path | str | None:
    """Return the given `hermes` program, or else the one on PATH or beside this Python."""
    if hermes and not hermes.is_file():
        raise SettingsError(f"there is no program {hermes}")
    beside_us = Path(sys.executable).parent
    return hermes or shutil.which("hermes") or shutil.which("hermes", path=beside_us)


def check(hermes: Path | None) -> str | None:
    """Raise `CannotImport` unless Hermes can import Memspool. Return a note if that is unknown."""
    if not (found := find(hermes)):
        return "No `hermes` is on PATH. Pass --hermes to check that it can import Memspool."
    environment = dict(os.environ)
    if (python := _python_of(Path(found), environment)) is None:
        return f"It is unknown which Python runs {found}. Check with `hermes memory status`."
    if problem := _failure(python, _PROBE, environment):
        cause = f"Hermes runs on {python}, which cannot import Memspool ({problem})"
        raise CannotImport(cause, _remedy(python, environment))
    return None


def _python_of(program: Path, environment: dict[str, str]) -> str | None:
    """Find the Python in a console script's first line, following scripts that wrap one."""
    for _ in range(_MOST_WRAPPERS):
        with program.open("rb") as file:
            script = os.fsdecode(file.read(8192))
        if not script.startswith("#!"):
            return None
        if re.search(r"^\s*unset\b.*\bPYTHONPATH\b", script, re.MULTILINE):
            environment.pop("PYTHONPATH", None)
        words = script[2:].partition("\n")[0].split()
        for command in re.findall(r"^\s*(?:''')?exec'?\s+(.+)", script, re.MULTILINE):
            words += [a or b or c for a, b, c in re.findall(r"\"(.*?)\"|'(.*?)'|(\S+)", command)]
        paths = [Path(os.path.expandvars(word)) for word in words]
        if python := next((path for path in paths if _PYTHON.fullmatch(path.name)), None):
            return shutil.which(str(python))
        wrapped = (p for p in paths if p.name == "hermes" and p.is_absolute() and p.is_file())
        if (inner := next(wrapped, None)) is None:
            return None
        program = inner
    return None


def _failure(python: str, program: str, environment: dict[str, str]) -> str | None:
    try:
        done = subprocess.run(
            [python, "-c", program],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            cwd="/",
            env=environment,
            timeout=_PROBE_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"no answer within {_PROBE_SECONDS} s"
    return (done.stderr.strip().rpartition("\n")[2] or "it failed") if done.returncode else None


def _remedy(python: str, environment: dict[str, str]) -> str:
    with_pip = shlex.join([python, "-m", "pip", "install", _source()])
    if not _failure(python, "import pip", environment):
        return with_pip
    if shutil.which("uv"):
        return shlex.join(["uv", "pip", "install", "--python", python, _source()])
    return f"{shlex.quote(python)} -m ensurepip && {with_pip}"


def _source() -> str:
    """Return the requirement with which pip would install this same Memspool."""
    ours = metadata.distribution("memspool")
    direct = json.loads(ours.read_text("direct_url.json") or "{}")
    if vcs := direct.get("vcs_info"):
        return f"{vcs['vcs']}+{direct['url']}@{vcs['commit_id']}"
    url: str = direct.get("url", "")
    if url.startswith("file://"):
        return unquote(url.removeprefix("file://"))
    return url or f"memspool=={ours.version}"
