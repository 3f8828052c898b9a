"""Installs a fake `brv`, looks into it, and makes it fail."""

import json
import shlex
import sys
from pathlib import Path

FAILED = {"status": "error", "summary": {}}
RUNNING = {"status": "processing", "summary": {}}


def error(message):
    """A task that began and failed."""
    return {"error": message, "entry": FAILED}


def refusal(message):
    """A failure before there was a task."""
    return {"error": message, "at_once": True}


class FakeBrv:
    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        for name in ("calls", "faults", "log"):
            (directory / name).touch()

    def install(self, folder):
        program = Path(__file__).with_name("brv_program.py")
        command = shlex.join([sys.executable, "-IS", "-Xutf8", str(program), str(self.directory)])
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "brv").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / "brv").chmod(0o755)

    def calls(self, command=None):
        return [call for call in self._read("calls") if command in (None, call["command"])]

    def notes(self, project=None):
        entries = (e for e in self._read("log") if project in (None, Path(e["project"])))
        return [entry["input"]["context"] for entry in entries if entry["summary"].get("added")]

    def fail(self, *faults, command="curate"):
        """Meet the next calls of a command with these faults, one each."""
        first = len(self.calls(command))
        with (self.directory / "faults").open("a") as file:
            for number, fault in enumerate(faults, first):
                print(json.dumps({"command": command, "number": number, **fault}), file=file)

    def finish(self):
        """Complete the tasks that are running."""
        done = {"status": "completed", "summary": {"added": 1}}
        entries = (e | done if e["status"] == "processing" else e for e in self._read("log"))
        (self.directory / "log").write_text("".join(json.dumps(e) + "\n" for e in entries))

    def _read(self, name):
        lines = (self.directory / name).read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.endswith("\n")]
