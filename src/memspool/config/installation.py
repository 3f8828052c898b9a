"""Words the command that installs Memspool into a Python environment, so that it lasts there.

Memspool is not on PyPI, where anyone could publish a package of that name. So every requirement
made here names the place that this copy came from.
"""

import json
import shlex
import shutil
import sys
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

_NAME = "memspool"
_UNKNOWN_SOURCE = "/path/to/your/clone/of/memspool"
# A module of each extra that delivery or recall may be using.
_EXTRAS = {"semantic": "fastembed", "postgres": "psycopg", "mem0": "mem0", "memori": "memori"}


def require_posix() -> None:
    """Raise `ImportError` on a system that lacks the file locks which Memspool relies on."""
    try:
        import fcntl  # noqa: F401
    except ImportError:
        raise ImportError("Memspool needs Linux or macOS; on Windows, run it in WSL") from None


def extra_command(extra: str) -> str:
    """Return the shell command that adds an extra to this installation."""
    return Environment(sys.executable).command({*present_extras(), extra}, ours=True)


def present_extras() -> list[str]:
    """List the extras that this process has, and that a new installation should have too."""
    return [
        extra
        for extra, module in _EXTRAS.items()
        if (sys.modules[module] if module in sys.modules else find_spec(module))
    ]


def requirement(extras: Iterable[str] = ()) -> str | None:
    """Return a requirement for this same Memspool, or None if its source is not on record."""
    direct = _direct_url()
    url = direct.get("url")
    if vcs := direct.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs.get('requested_revision') or vcs['commit_id']}"
    if folder := direct.get("subdirectory"):
        url = f"{url}#subdirectory={folder}"
    return f"{_NAME}{_bracketed(extras)} @ {url}" if url else None


@dataclass(frozen=True)
class Environment:
    """A Python environment: a plain one, or one that `uv tool` or pipx manages."""

    python: str

    @property
    def prefix(self) -> Path:
        return Path(self.python).parent.parent

    def has(self, package: str) -> bool:
        """Say whether a package is installed in the environment itself, without running it."""
        return self._version_of(package) is not None

    def keeps_memspool(self) -> bool:
        """Say whether Memspool would still be there after its manager has rebuilt it."""
        if tool := self._uv_tool():
            return any(each["name"] == _NAME for each in tool["requirements"])
        if pipx := self._pipx():
            return _NAME in (pipx["main_package"]["package"], *pipx["injected_packages"])
        return True

    def command(self, extras: Iterable[str] = (), *, ours: bool = False) -> str:
        """Return the shell command that installs Memspool here. `ours` keeps it editable."""
        wanted = requirement(extras) or _UNKNOWN_SOURCE + _bracketed(extras)
        if tool := self._uv_tool():
            return shlex.join(self._uv_tool_command(tool, wanted))
        if pipx := self._pipx():
            if pipx["main_package"]["package"] == _NAME:
                return shlex.join(["pipx", "install", "--force", wanted])
            return shlex.join(["pipx", "inject", "--force", self.prefix.name, wanted])
        what = [wanted]
        if ours and (direct := _direct_url()).get("dir_info", {}).get("editable"):
            what = ["-e", unquote(urlsplit(direct["url"]).path) + _bracketed(extras)]
        with_pip = shlex.join([self.python, "-m", "pip", "install", *what])
        if self.has("pip") or not (self.prefix / "pyvenv.cfg").exists():
            return with_pip
        if shutil.which("uv"):
            return shlex.join(["uv", "pip", "install", "--python", self.python, *what])
        return f"{shlex.quote(self.python)} -m ensurepip && {with_pip}"

    def _version_of(self, package: str) -> str | None:
        pattern = f"lib/python*/site-packages/{package.replace('-', '_')}-*.dist-info"
        return next((path.stem.rpartition("-")[2] for path in self.prefix.glob(pattern)), None)

    def _uv_tool(self) -> Mapping[str, Any] | None:
        receipt = self.prefix / "uv-receipt.toml"
        return tomllib.loads(receipt.read_text("utf-8"))["tool"] if receipt.exists() else None

    def _pipx(self) -> Mapping[str, Any] | None:
        record = self.prefix / "pipx_metadata.json"
        return json.loads(record.read_bytes()) if record.exists() else None

    def _uv_tool_command(self, tool: Mapping[str, Any], memspool: str) -> list[str]:
        """Repeat all that the tool was installed with, as uv removes whatever is left out."""
        main, *others = tool["requirements"]
        command = ["uv", "tool", "install"]
        if python := tool.get("python"):
            command += ["--python", python]
        if main["name"] == _NAME:
            command.append(memspool)
        else:
            # With no lower bound, uv gets newer libraries for Memspool by taking an older Hermes.
            bounds, version = main.get("specifier", ""), self._version_of(main["name"])
            if version and not any(sign in bounds for sign in (">", "==", "~=")):
                main = {**main, "specifier": f"{bounds},>={version}".lstrip(",")}
            command += [*["--editable"] * ("editable" in main), _from_receipt(main)]
            others = [*(each for each in others if each["name"] != _NAME), {"name": _NAME}]
        with_programs = {each.get("from") for each in tool.get("entrypoints", ())}
        for each in others:
            option = "--with-editable" if "editable" in each else "--with"
            option = "--with-executables-from" if each["name"] in with_programs else option
            command += [option, memspool if each["name"] == _NAME else _from_receipt(each)]
        return command


def _from_receipt(entry: Mapping[str, Any]) -> str:
    """Turn an entry of uv's receipt back into a requirement."""
    source = entry.get("specifier", "")
    if path := entry.get("directory") or entry.get("editable") or entry.get("path"):
        source = f" @ {Path(path).as_uri()}"
    elif git := entry.get("git"):  # uv writes the branch, tag or commit as a query
        address, _, reference = git.partition("#")[0].partition("?")
        query = dict(part.partition("=")[::2] for part in reference.split("&"))
        revision = query.get("rev") or query.get("branch") or query.get("tag")
        source = f" @ git+{address}" + (f"@{revision}" if revision else "")
    elif url := entry.get("url"):
        source = f" @ {url}"
    marker = f" ; {entry['marker']}" if "marker" in entry else ""
    return f"{entry['name']}{_bracketed(entry.get('extras', ()))}{source}{marker}"


def _bracketed(extras: Iterable[str]) -> str:
    return f"[{names}]" if (names := ",".join(sorted(extras))) else ""


def _direct_url() -> dict[str, Any]:
    """Return the installer's record of where this copy came from, which may be empty."""
    try:
        return dict(json.loads(metadata.distribution(_NAME).read_text("direct_url.json") or "{}"))
    except metadata.PackageNotFoundError:  # it is run from a source folder
        return {}
