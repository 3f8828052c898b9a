"""`memspool setup honcho`. It writes what Hermes's own adapter reads."""

import json
import os
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_camel

from memspool.config.editing import update_env, update_json, update_yaml, write_atomically
from memspool.config.files import read_text
from memspool.config.profile import hermes_name, hermes_root
from memspool.config.sources import HomeFiles, Model, parse
from memspool.errors import SettingsError
from memspool.providers.contract import Answers, Question
from memspool.providers.honcho.settings import (
    CLOUD_URL,
    FILE,
    ConfigFile,
    bare,
    candidates,
    is_private,
    load_settings,
    locked,
)

_STRATEGIES = ("per-directory", "per-repo", "per-session", "global")
_IN_BLOCK = ("workspace", "peer_name", "ai_peer", "session_strategy", "recall_mode")
_NOT_INHERITED = ("aipeer", "apikey", "oauth", "workspace")


def questions(files: HomeFiles) -> list[Question]:
    settings = load_settings(files)
    now, first = settings.options, {} if settings.file.block else _first_block(files)
    fresh = not (settings.file.path or _has_used_honcho(files))

    def present(name: str) -> str | None:
        inherited = (value for key, value in first.items() if key.lower() == name.replace("_", ""))
        value = next(inherited, None) or getattr(now, name)
        return None if value is None else str(value)

    return [
        Question(key="base_url", prompt="Honcho's cloud, or your server's URL", default=now.url),
        Question(
            key="api_key",
            prompt="API key (a server of your own may need none)",
            default=now.api_key,
            secret=True,
        ),
        Question(key="workspace", prompt="Workspace", default=present("workspace")),
        Question(
            key="peer_name",
            prompt="Your name as a peer",
            default=present("peer_name") or (os.environ.get("USER") or "user" if fresh else None),
        ),
        Question(key="ai_peer", prompt="This profile's name as a peer", default=present("ai_peer")),
        Question(
            key="session_strategy",
            prompt="What one Honcho session covers",
            default=present("session_strategy"),
            choices=_STRATEGIES,
        ),
        Question(
            key="recall_mode",
            prompt="Recalled context, tools, or both",
            default=present("recall_mode"),
            choices=("hybrid", "context", "tools"),
        ),
    ]


def save(files: HomeFiles, answers: Answers) -> list[Path]:
    settings, others = load_settings(files), _other_profiles(files.home)
    file, now = settings.file, settings.options
    url = bare(answers.get("base_url") or now.url)
    moves = url != now.url
    # Before any file changes, which may change what these profiles read.
    kept = {o.home: _first_block(o) for o in others if _has_used_honcho(o)}
    block = {} if file.block else _first_block(files)
    block |= {to_camel(key): answers[key] for key in _IN_BLOCK if key in answers}
    if not now.enabled:
        block["enabled"] = True

    top: dict[str, Any] = {}
    variables: dict[str, str | None] = {}
    changed: list[Path] = []
    if url != CLOUD_URL and (moves or not now.base_url):
        top = {"baseUrl": url, "base_url": None}
    elif moves:
        if os.environ.get("HONCHO_BASE_URL", "") not in ("", files.env.get("HONCHO_BASE_URL")):
            raise SettingsError("HONCHO_BASE_URL in the environment names a server; unset it first")
        top = dict.fromkeys(("baseUrl", "base_url", "environment"))
        block |= top
        variables["HONCHO_BASE_URL"] = None
        if "base_url" in files.section("honcho").values:
            changed += update_yaml(files.home / "config.yaml", {"honcho.base_url": None})

    path = _file_to_write(files.home, file, moves=moves)
    if "api_key" in answers:
        key = answers["api_key"] or None
        in_block = is_private(url) or file.top.get("apikey")  # or it would not be the one sent
        block |= {"apiKey": key if in_block else None, "oauth": None}
        if not (key and in_block):
            variables["HONCHO_API_KEY"] = key
        if not key and path.parent == files.home:
            top["apiKey"] = None
    elif moves and file.block.get("oauth"):
        block |= {"apiKey": None, "oauth": None}

    with locked(path):
        if file.path and path != file.path:
            write_atomically(path, _copy_of(file))
            changed.append(path)
        changed += _write(path, top, file.block_name, block)
    changed += update_env(files.home / ".env", variables)
    for other in others:
        changed += _add_block(other, kept.get(other.home), path)
        if "api_key" in answers and file.host == file.default.host:
            old = file.block.get("apikey")
            new = answers["api_key"] if old else block["apiKey"]
            changed += _pass_on_key(other, path, old, new or None)
    return changed


def _file_to_write(home: Path, file: ConfigFile, *, moves: bool) -> Path:
    """Choose the file to write. A new address holds for a whole file, so never a shared one.

    Other programs read the global file too. It is left alone unless it has a sign-in of Hermes's,
    of which there must be no second copy.
    """
    if file.path is None or moves:
        return home / FILE
    signed_in = any(_signed_in(block) for block in _hermes_blocks(file).values())
    return file.path if signed_in or file.path != candidates(home)[-1] else home / FILE


def _copy_of(file: ConfigFile) -> str:
    content = json.loads(read_text(file.path).strip() or "{}") if file.path else {}
    top = {key: value for key, value in (content or {}).items() if key.strip().lower() != "hosts"}
    hosts = {
        name: {
            key: value
            for key, value in block.items()
            if not (_signed_in(block) and key.lower() in ("apikey", "oauth"))
        }
        for name, block in _hermes_blocks(file).items()
    }
    return json.dumps(top | {"hosts": hosts}, indent=2, ensure_ascii=False) + "\n"


def _hermes_blocks(file: ConfigFile) -> dict[str, dict[str, Any]]:
    ours = (file.block_name, file.default.block_name)
    return {
        name: block
        for name, block in file.hosts.items()
        if isinstance(block, dict) and (name in ours or name.lower().startswith("hermes"))
    }


def _signed_in(block: dict[str, Any]) -> bool:
    return any(key.lower() == "oauth" and value for key, value in block.items())


def _add_block(files: HomeFiles, kept: dict[str, Any] | None, ours: Path) -> list[Path]:
    """Add a profile's block to the file that it reads: ours, or the copy in a clone."""
    file = ConfigFile.of(files)
    cloned = file.path == files.home / FILE and file.default.block
    if file.path is None or file.block or not (file.path == ours or cloned):
        return []
    with locked(file.path):
        return _write(file.path, {}, file.host, kept or _first_block(files))


def _pass_on_key(files: HomeFiles, path: Path, old: object, new: str | None) -> list[Path]:
    """Give the new key to a block that had the default profile's key, or no key at all."""
    file = ConfigFile.of(files)
    if file.path != path or file.block.get("apikey") != old or file.block.get("oauth"):
        return []
    if not old and load_settings(files).key not in (None, "local"):
        return []
    with locked(path):
        return _write(path, {}, file.block_name, {"apiKey": new})


def _write(path: Path, top: dict[str, Any], host: str, block: dict[str, Any]) -> list[Path]:
    changed = update_json(path, top | {"hosts": {host: block}})
    if changed and block.get("apiKey"):
        path.chmod(0o600)
    return changed


class _Choice(Model):
    provider: str = ""


def _other_profiles(home: Path) -> list[HomeFiles]:
    """List the named profiles beside this one."""
    homes = sorted((hermes_root(home) / "profiles").glob("[!.]*/"))
    return [HomeFiles.read(other) for other in homes if other != home]


def _has_used_honcho(files: HomeFiles) -> bool:
    """Tell whether Hermes has used Honcho from this home. A clone has no `state.db`."""
    chosen = parse(_Choice, files.section("memory"), files.section("memory", "memspool"))
    return chosen.provider.lower() == "honcho" and (files.home / "state.db").exists()


def _first_block(files: HomeFiles) -> dict[str, Any]:
    """Build a profile's first block. One that has used Honcho keeps its memories' names."""
    settings, name = load_settings(files), hermes_name(files.home)
    if name is None or _has_used_honcho(files):
        now = settings.options  # these would change by the mere presence of a file or a block
        names = {"workspace": now.workspace, "aiPeer": now.ai_peer}
        return names | {"observationMode": now.observation_mode}
    default = settings.file.default
    shared = default.block
    given = default.hosts[default.block_name] if shared else {}
    block = {key: value for key, value in given.items() if key.lower() not in _NOT_INHERITED}
    if shared.get("apikey") and not shared.get("oauth"):  # a refresh token cannot be shared
        block["apiKey"] = shared["apikey"]
    workspace = shared.get("workspace") or default.top.get("workspace") or default.host
    return block | {"workspace": workspace, "aiPeer": name}
