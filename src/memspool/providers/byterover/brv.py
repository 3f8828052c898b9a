"""Runs `brv` and reads its replies. It exits with 0 on most failures, and errors are free text."""

import fcntl
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

from pydantic import AliasPath, BaseModel, Field, TypeAdapter, ValidationError

from memspool.config.files import try_lock
from memspool.config.profile import secrets_in, state_dir
from memspool.config.sources import HomeFiles
from memspool.providers.network import Network
from memspool.providers.outcomes import (
    Misconfigured,
    ProviderError,
    Rejected,
    Unavailable,
    Unknown,
    as_detail,
    only_reading,
)

T = TypeVar("T")

_READ_SECONDS = 55.0
# Only a waiting command learns how a slow task ends: after ten minutes the log calls it failed.
_CURATE_SECONDS = 1800
_START_SECONDS = 120
# brv waits 10 ms for its input, and on a busy machine misses it about one time in four.
_TRIES_ON_STDIN = 5
_LOG_ENTRIES = 100
_QUESTION_CHARS = 5000
_USUAL_PLACES = ("~/.brv-cli/bin", "/usr/local/bin", "~/.npm-global/bin")
_USAGE, _NOT_FOUND = 2, 127
_CONNECT = "run `brv providers connect`"
_OBJECT = re.compile(r"^\ufeff?(?=\{)", re.MULTILINE)
_NO_TEXT = re.compile(r"missing \d+ required arg|(context|query|text|argument)\b.* required", re.I)

# The first pattern that matches decides. The words are those of brv, or of its model's API.
_FAILURES: tuple[tuple[str, type[ProviderError], str], ...] = (
    (r"task timed out", Unknown, "brv stopped waiting for its task, which goes on"),
    (r"agent pool is full", Unavailable, "ByteRover's daemon is busy with ten other projects"),
    (r"no (llm )?provider", Misconfigured, f"ByteRover has no model; {_CONNECT}"),
    (r"rate.?limit|too many requests|\b429\b", Unavailable, "ByteRover's model is rate limited"),
    (
        r"\b40[13]\b|unauthori[sz]ed|forbidden|authenticat|api.?key|(invalid|incorrect) key",
        Misconfigured,
        f"ByteRover's model refuses its key or login; {_CONNECT}",
    ),
    (
        r"\b402\b|credits|quota|billing",
        Misconfigured,
        f"ByteRover's model is out of credit; top it up, or {_CONNECT}",
    ),
    (
        r"context (length|window)",
        Misconfigured,
        "ByteRover's model has too small a context; run `brv model switch`",
    ),
    (
        r"(entity|payload|request) too large",
        Misconfigured,
        "ByteRover's model takes no request this large; raise the limit of its server or gateway",
    ),
    (
        r"content.?(management )?(policy|filter)",
        Rejected,
        "ByteRover's model refuses this text under its content policy",
    ),
    (r"daemon", Unavailable, "ByteRover's daemon does not answer; run `brv status` to see why"),
)


class Entry(BaseModel):
    """One curate in brv's log."""

    text: str | None = Field(None, validation_alias=AliasPath("input", "context"))
    status: str = ""
    started: datetime | None = Field(None, validation_alias="startedAt")
    summary: Any = None

    def count(self, *kinds: str) -> int:
        """Return how many operations of these kinds the curate reports."""
        counts = self.summary if isinstance(self.summary, dict) else {}
        return sum(counts.get(kind) or 0 for kind in kinds)


class _Hit(BaseModel):
    excerpt: str | None = None


class _Found(BaseModel):
    results: list[_Hit]


class _Answer(BaseModel):
    result: str | None = None
    status: str = "completed"
    event: str = "completed"


class _Output(NamedTuple):
    code: int | None  # None if the command had to be stopped
    reply: dict[str, Any]
    text: str


class Brv:
    """The commands of `brv` that Memspool uses, in one tree of notes."""

    def __init__(self, files: HomeFiles, user_digest: str = "") -> None:
        """Use the tree of the user with this digest or, with none, the profile's shared tree."""
        # Hermes loads the whole of .env, and brv may take its model's key or its folders from it.
        variables = {**os.environ, **files.env, **Network.of(files).variables}
        self._secrets = secrets_in(variables)
        # A user's folder is not inside the shared one, all of which brv lets its model read.
        folder = f"byterover-users/{user_digest}" if user_digest else "byterover"
        self._directory = files.home / folder
        self._environment = {k: v for k, v in variables.items() if not k.startswith("MEMSPOOL_")}
        # This file names the latest command that writes, which keeps it locked while it lives.
        self._writer_file = state_dir(files.home) / "byterover.writer.lock"
        self._tree_checked = False

    def curate(self, text: str) -> bool:
        """Curate a text, wait, and tell whether brv reports changes. False does not prove none."""
        command = ["curate", "--timeout", str(_CURATE_SECONDS)]
        data = self._run(command, text, _CURATE_SECONDS + _START_SECONDS, writes=True)
        if not isinstance(data, dict) or data.get("status") in (None, "queued", "processing"):
            raise Unknown("brv ended before its task did")  # progress is reported as success too
        changes = data.get("changes")
        return isinstance(changes, dict) and any(changes.values())

    def log(self) -> list[Entry]:
        """Return the latest curates."""
        return self._read(list[Entry], ["curate", "view", "--limit", str(_LOG_ENTRIES)])

    def search(self, question: str, limit: int) -> list[str]:
        """Return excerpts of the notes that best match a question."""
        found = self._read(_Found, ["search", "--limit", str(limit)], question)
        return [hit.excerpt or "" for hit in found.results]

    def query(self, question: str) -> str:
        """Return brv's answer to a question, for which it may call its model."""
        answer = self._read(_Answer, ["query"], question)
        if answer.result is None and {answer.status, answer.event} != {"completed"}:
            raise Unavailable("brv ended before it had an answer")
        return answer.result or ""

    def status(self) -> dict[str, Any]:
        """Return brv's status. Raise if it would use any tree but this one."""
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
        """Look for notes on disk, as asking brv starts a process that its daemon then keeps."""
        return self._is_linked() or any(self._directory.glob(".brv/context-tree/**/*.md"))

    def stop_stray_curate(self) -> bool:
        """Kill a dead worker's command, which could yet submit its text. Tell if there was one."""
        try:
            with self._writer_file.open("rb") as file:
                if try_lock(file.fileno()):
                    return False
                host, _, pid = file.read().decode().rpartition(" ")
        except FileNotFoundError:
            return False
        if host == socket.gethostname():
            with suppress(ProcessLookupError):
                os.killpg(int(pid), signal.SIGKILL)
        self._writer_file.unlink()
        return True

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
        """Run a command. Its text goes on standard input, out of the process list, if it can."""
        arguments = [*command, "--format", "json"]
        for _ in range(_TRIES_ON_STDIN):
            output = self._spawn(arguments, text, seconds, writes=writes)
            if not text or not _missed_its_input(output):
                break
        else:
            output = self._spawn([*arguments, "--", text], "", seconds, writes=writes)
        return _data_of(output, self._secrets)

    def _spawn(self, args: list[str], text: str, seconds: float, *, writes: bool) -> _Output:
        """Start brv with `text` as its standard input, and wait for it to end."""
        path = self._environment.get("PATH", os.defpath)
        program = _find_program(path)
        path = os.pathsep.join([str(program.parent), path])
        try:
            # brv takes the nearest folder with a .brv for its project, be that an ancestor's.
            for folder in (self._directory.parent, self._directory):
                folder.mkdir(mode=0o700, exist_ok=True)
            with suppress(FileExistsError):
                (self._directory / ".brv").mkdir()
            with ExitStack() as stack:
                # Nameless files, not pipes: the input is ready at once, and a command that
                # outlives its worker can still print.
                given, out, err = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
                given.write(f"{text}\n".encode() if text else b"")
                given.seek(0)
                lock = stack.enter_context(self._new_writer_file()) if writes else None
                process = subprocess.Popen(
                    [str(program), *args],
                    stdin=given,
                    stdout=out,
                    stderr=err,
                    cwd=self._directory,
                    env={**self._environment, "PATH": path, "PWD": str(self._directory)},
                    pass_fds=[lock.fileno()] if lock else [],
                    start_new_session=True,
                )
                try:
                    if lock:
                        lock.write(f"{socket.gethostname()} {process.pid}".encode())
                finally:
                    code = _wait(process, seconds)
                out.seek(0)
                err.seek(0)
                stdout, stderr = (file.read().decode(errors="replace") for file in (out, err))
                return _Output(code, _last_reply(stdout), stderr or stdout)
        except (PermissionError, FileNotFoundError, FileExistsError, NotADirectoryError) as error:
            raise Misconfigured(
                f"brv cannot be run ({error.filename}: {error.strerror}); fix that path"
            ) from None
        except OSError as error:
            raise Unavailable(f"brv cannot be run ({error.strerror})") from None

    def _new_writer_file(self) -> IO[bytes]:
        self._writer_file.unlink(missing_ok=True)  # an earlier command may still hold its lock
        self._writer_file.parent.mkdir(mode=0o700, exist_ok=True)
        file = self._writer_file.open("xb", buffering=0)
        fcntl.flock(file, fcntl.LOCK_EX)
        return file


def _find_program(path: str) -> Path:
    usual = (str(Path(place).expanduser()) for place in _USUAL_PLACES)
    if found := shutil.which("brv", path=os.pathsep.join([path, *usual])):
        return Path(found).absolute()
    raise Misconfigured(
        "the brv command is not on the worker's PATH; run `npm install -g byterover-cli`"
    )


def _wait(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)  # brv's daemon is in a group of its own
        process.wait()
        return None


def _last_reply(stdout: str) -> dict[str, Any]:
    """Return the last JSON object that starts a line, whether it takes one line or many."""
    decoder = json.JSONDecoder()
    for start in reversed(list(_OBJECT.finditer(stdout))):
        try:
            reply: dict[str, Any] = decoder.raw_decode(stdout, start.end())[0]
        except (ValueError, RecursionError):
            continue
        if "success" in reply:
            return reply
    return {}


def _missed_its_input(output: _Output) -> bool:
    """Tell whether brv gave up on its standard input, and did nothing."""
    if not (reply := output.reply):
        return output.code == _USAGE
    data = reply.get("data")
    started = isinstance(data, dict) and "logId" in data
    return not reply["success"] and not started and bool(_NO_TEXT.search(_error_text(reply)))


def _data_of(output: _Output, secrets: Iterable[str]) -> Any:
    """Return the data of a command that succeeded, or raise the outcome of one that failed."""
    if not output.reply:
        raise _without_reply(output.code, as_detail(output.text, secrets))
    if output.reply["success"] is True:
        return output.reply.get("data")
    said = _error_text(output.reply)
    detail = as_detail(said, secrets)
    for pattern, outcome, message in _FAILURES:
        if re.search(pattern, said, re.IGNORECASE):
            raise outcome(message, detail=detail)
    raise Unavailable("brv reported a failure; check that its model answers", detail=detail)


def _error_text(reply: dict[str, Any]) -> str:
    data = reply.get("data")
    fields = {**reply, **data} if isinstance(data, dict) else reply
    return str(fields.get("error") or fields.get("message") or data)


def _without_reply(code: int | None, detail: str) -> ProviderError:
    if code is None:
        return Unknown("brv did not answer in time; run `brv status` to see why", detail=detail)
    if code == _NOT_FOUND:
        return Misconfigured("brv cannot start; it needs Node 20 or later on PATH", detail=detail)
    if code == _USAGE:
        remedy = "run `npm install -g byterover-cli@latest`"
        return Misconfigured(f"brv does not know this command; {remedy}", detail=detail)
    return Unknown(f"brv ended with code {code} and without a result", detail=detail)
