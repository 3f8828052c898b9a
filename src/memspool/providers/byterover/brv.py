"""The commands of `brv` that Memspool uses, in one tree of notes."""

import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from pydantic import AliasPath, BaseModel, Field, TypeAdapter, ValidationError

from memspool.config.profile import secrets_in, state_dir
from memspool.config.sources import HomeFiles
from memspool.providers.byterover import replies
from memspool.providers.byterover.process import Program
from memspool.providers.network import Network
from memspool.providers.outcomes import Misconfigured, Unavailable, Unknown, only_reading

T = TypeVar("T")

_READ_SECONDS = 55.0
# Only a waiting command learns how a slow task ends: after ten minutes the log calls it failed.
_CURATE_SECONDS = 1800
_START_SECONDS = 120
# brv waits 10 ms for its input, and on a busy machine misses it about one time in four.
_TRIES_ON_STDIN = 5
_LOG_ENTRIES = 100
_QUESTION_CHARS = 5000


class Entry(BaseModel):
    """One curate in brv's log."""

    text: str | None = Field(None, validation_alias=AliasPath("input", "context"))
    status: str = ""
    started: datetime | None = Field(None, validation_alias="startedAt")
    summary: Any = None

    def count(self, *kinds: str) -> int:
        counts = self.summary if isinstance(self.summary, dict) else {}
        return sum(counts.get(kind) or 0 for kind in kinds)


class Hit(BaseModel):
    excerpt: str | None = None


class _Found(BaseModel):
    results: list[Hit]


class _Answer(BaseModel):
    result: str | None = None
    status: str = "completed"
    event: str = "completed"


class Brv:
    def __init__(self, files: HomeFiles, user_digest: str = "") -> None:
        """Use the tree of the user with this digest or, with none, the profile's shared tree."""
        # Hermes loads the whole of .env, and brv may take its model's key or its folders from it.
        variables = {**os.environ, **files.env, **Network.of(files).variables}
        self._secrets = secrets_in(variables)
        # A user's folder is not inside the shared one, all of which brv lets its model read.
        folder = f"byterover-users/{user_digest}" if user_digest else "byterover"
        self._directory = files.home / folder
        self._program = Program(
            self._directory,
            {name: value for name, value in variables.items() if not name.startswith("MEMSPOOL_")},
            state_dir(files.home) / "byterover.writer.lock",
        )
        self._tree_checked = False

    def curate(self, text: str) -> bool:
        """Wait until the task ends. True if it reports changes; False does not prove none."""
        command = ["curate", "--timeout", str(_CURATE_SECONDS)]
        data = self._run(command, text, _CURATE_SECONDS + _START_SECONDS, writes=True)
        if not isinstance(data, dict) or data.get("status") in (None, "queued", "processing"):
            raise Unknown("brv ended before its task did")  # progress is reported as success too
        changes = data.get("changes")
        return isinstance(changes, dict) and any(changes.values())

    def log(self) -> list[Entry]:
        return self._read(list[Entry], ["curate", "view", "--limit", str(_LOG_ENTRIES)])

    def search(self, question: str, limit: int) -> list[Hit]:
        return self._read(_Found, ["search", "--limit", str(limit)], question).results

    def query(self, question: str) -> str:
        answer = self._read(_Answer, ["query"], question)
        if answer.result is None and {answer.status, answer.event} != {"completed"}:
            raise Unavailable("brv ended before it had an answer")
        return answer.result or ""

    def status(self) -> dict[str, Any]:
        """Raises if brv would use any tree but this one."""
        status = self._read(dict[str, Any], ["status"])
        root = Path(str(status.get("projectRoot") or self._directory)).resolve()
        if root != self._directory.resolve() and not self._is_linked():
            raise Misconfigured(
                f"brv takes {self._directory} for a part of the project {root}; "
                "move the home out of that project"
            )
        self._tree_checked = True
        return status

    def check_tree(self) -> None:
        """Ask which tree brv uses, once, and only if there is another that it could join."""
        above = self._directory.resolve().parents
        if not self._tree_checked and any(os.path.lexists(folder / ".brv") for folder in above):
            self.status()

    def may_have_notes(self) -> bool:
        """Look on disk, as asking brv starts a process that the daemon keeps for this folder."""
        return self._is_linked() or any(self._directory.glob(".brv/context-tree/**/*.md"))

    def stop_stray_curate(self) -> bool:
        return self._program.stop_stray_writer()

    def _is_linked(self) -> bool:
        """Tell whether the user has joined the folder to a project, with `brv worktree add`."""
        return (self._directory / ".brv").is_file()

    def _read(self, shape: type[T], command: Sequence[str], question: str = "") -> T:
        with only_reading():
            data = self._run(command, question[:_QUESTION_CHARS], _READ_SECONDS, writes=False)
        try:
            return TypeAdapter(shape).validate_python(data)
        except ValidationError:
            raise Unavailable(f"the reply to `brv {command[0]}` has an unknown form") from None

    def _run(self, command: Sequence[str], text: str, seconds: float, *, writes: bool) -> Any:
        """Text goes on standard input, where the process list does not show it, if brv takes it."""
        arguments = [*command, "--format", "json"]
        for _ in range(_TRIES_ON_STDIN):
            output = self._program.run(arguments, text, seconds, writes=writes)
            if not text or not replies.missed_its_input(output):
                break
        else:
            output = self._program.run([*arguments, "--", text], "", seconds, writes=writes)
        return replies.data_of(output, self._secrets)
