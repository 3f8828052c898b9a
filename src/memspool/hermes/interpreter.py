"""Finds the Python that runs Hermes, and whether it can import Memspool."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from memspool.config import installation
from memspool.config.installation import Environment
from memspool.errors import MemspoolError, SettingsError

_PROBE = "import memspool.hermes.install"
_PROBE_SECONDS = 60
_MOST_WRAPPERS = 5
_PYTHON = re.compile(r"(python|pypy)[\d.]*")
# Later releases start from a launcher: a bare Python that adds Hermes's packages as it starts.
_ADDS_PACKAGES = re.compile(r"\b(?:hermes_bootstrap|addsitedir|sys\.path)\b")
_LAUNCHER_NOTE = (
    "Hermes manages its own packages, so install nothing into its Python by hand. The plugin "
    "declares where Memspool comes from, and `hermes memory setup memspool` has Hermes install it. "
    "Then check with `hermes memory status`."
)
_NO_SOURCE_NOTE = (
    "Hermes manages its own packages, and the plugin cannot declare Memspool, as it is not on "
    "record where this copy came from. Install it from a clone or a URL, and run this again."
)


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


@dataclass(frozen=True)
class Verdict:
    """What a check has found, if it is no reason to stop."""

    environment: Environment | None = None
    """Where Hermes imports Memspool from, if that is known."""
    note: str | None = None


def check(hermes: Path | None) -> Verdict:
    """Raise `CannotImport` if Hermes is known to be unable to import Memspool."""
    if not (found := find(hermes)):
        note = "No `hermes` is on PATH. Pass --hermes to check that it can import Memspool."
        return Verdict(note=note)
    variables = dict(os.environ)
    python, script = _python_of(Path(found), variables)
    if _ADDS_PACKAGES.search(script) and (python is None or _failure(python, _PROBE, variables)):
        return Verdict(note=_LAUNCHER_NOTE if installation.requirement() else _NO_SOURCE_NOTE)
    if python is None:
        note = f"It is unknown which Python runs {found}. Check with `hermes memory status`."
        return Verdict(note=note)
    environment = Environment(python)
    command = environment.command(installation.present_extras())
    if problem := _failure(python, _PROBE, variables):
        cause = f"Hermes runs on {python}, which cannot import Memspool ({problem})"
        raise CannotImport(cause, command)
    if environment.keeps_memspool():
        return Verdict(environment)
    note = "An upgrade of Hermes may remove Memspool from its environment. To prevent that, run:"
    return Verdict(environment, f"{note}\n\n  {command}\n")


def _python_of(program: Path, environment: dict[str, str]) -> tuple[str | None, str]:
    """Return the Python that a script runs on, and its text, following scripts that wrap one."""
    for _ in range(_MOST_WRAPPERS):
        with program.open("rb") as file:
            script = os.fsdecode(file.read(8192))
        if not script.startswith("#!"):
            break
        if re.search(r"^\s*unset\b.*\bPYTHONPATH\b", script, re.MULTILINE):
            environment.pop("PYTHONPATH", None)
        words = script[2:].partition("\n")[0].split()
        for command in re.findall(r"^\s*(?:''')?exec'?\s+(.+)", script, re.MULTILINE):
            words += [a or b or c for a, b, c in re.findall(r"\"(.*?)\"|'(.*?)'|(\S+)", command)]
        paths = [Path(os.path.expandvars(word)) for word in words]
        if python := next((path for path in paths if _PYTHON.fullmatch(path.name)), None):
            return shutil.which(str(python)), script
        wrapped = (p for p in paths if p.name == "hermes" and p.is_absolute() and p.is_file())
        if (inner := next(wrapped, None)) is None:
            return None, script
        program = inner
    return None, ""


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
