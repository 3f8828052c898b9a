"""The real `hermes` command, kept offline, with a scripted model."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import yaml

from support import model

PROGRAM = str(Path(sys.executable).with_name("hermes"))
SUMMARY = "## Summary\nwe decided on tabs"


def script(body):
    """Answers `text` with `Heard: text`, and makes the tool call that `calling` spells out."""
    if not body.get("tools"):
        return SUMMARY
    last = body["messages"][-1]
    if last["role"] == "tool":
        return f"Result: {last['content']}"
    words = last["content"].partition("<memory-context>")[0].strip()
    if words.startswith("CALL "):
        _, name, arguments = words.split(" ", 2)
        return model.call(name, **json.loads(arguments))
    return f"Heard: {words[:40]}"


def calling(name, **arguments):
    return f"CALL {name} {json.dumps(arguments)}"


class Hermes:
    def __init__(self, home, model, program=None, **config):
        self.home, self.model, self.program = home, model, program or PROGRAM
        self.environment = {**os.environ, "HERMES_HOME": str(home.path), "TERM": "xterm"}
        endpoint = {"provider": "custom", "default": "scripted", "base_url": model.base_url}
        path = home.path / "config.yaml"
        offline = {
            "model": {**endpoint, "context_length": 64000},
            "security": {"allow_lazy_installs": False, "tirith_enabled": False},
            "model_catalog": {"enabled": False},
            "auxiliary": {"title_generation": {"enabled": False}},
            "approvals": {"destructive_slash_confirm": False},
        }
        ours = yaml.safe_load(path.read_text()) if path.exists() else {}
        home.write("config.yaml", yaml.safe_dump(ours | offline | config))
        checked = {"ts": time.time(), "behind": 0, "rev": None, "ver": "0.19.0"}
        home.write(".update_check", json.dumps(checked))
        home.write("models_dev_cache.json", json.dumps({"offline": {"models": {}}}))

    def run(self, *arguments, code=0):
        done = subprocess.run(
            [self.program, *arguments],
            env=self.environment,
            cwd=self.home.path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=150,
            check=False,
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def recalled(self):
        """The context that came with the user's latest message."""
        body = next(body for body in reversed(self.model.chats) if body.get("tools"))
        asked = next(m for m in reversed(body["messages"]) if m["role"] == "user")
        return asked["content"].partition("<memory-context>")[2]


class Recorded:
    """Takes turns through a `MemoryManager`, and keeps them in `state.db` as Hermes does."""

    def __init__(self, home):
        from hermes_state import SessionDB

        self.state = SessionDB(home.path / "state.db")

    def say(self, session, text, manager=None, *, masked=None, days_ago=0):
        """With no manager, memory is off. `masked` is what the plugin gets in place of `text`."""
        if manager:
            manager.on_turn_start(1, masked or text)
        context = manager.prefetch_all(masked or text) if manager else ""
        self.state.create_session(session, "cli")
        if days_ago:
            backdate = "UPDATE sessions SET started_at = started_at - ? WHERE id = ?"
            self.state._conn.execute(backdate, [days_ago * 86400, session])
        self.state.append_message(session, "user", text)
        self.state.append_message(session, "assistant", "Noted")
        self.state.end_session(session, "cli_close")
        if manager:
            manager.plugin.sync_turn(masked or text, "Noted", session_id=session)
        return context
