"""Finds and runs the `brv` program."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from memspool.config.files import try_lock
from memspool.providers.outcomes import Misconfigured, Unavailable

_USUAL_PLACES = ("~/.brv-cli/bin", "/usr/local/bin", "~/.npm-global/bin")


@dataclass(frozen=True)
class Output:
    code: int | None
    """None if it had to be stopped."""
    stdout: str
    stderr: str


@dataclass(frozen=True)
class Program:
    directory: Path
    environment: Mapping[str, str]
    writer_file: Path
    """Names the latest command that writes, which keeps it locked for as long as it lives."""

    def run(self, arguments: Sequence[str], text: str, seconds: float, *, writes: bool) -> Output:
        """`text` is its standard input."""
        program = self._find()
        path = os.pathsep.join([str(program.parent), self.environment.get("PATH", os.defpath)])
        try:
            # brv takes the nearest folder with a .brv for its project, be that an ancestor's.
            for folder in (self.directory.parent, self.directory):
                folder.mkdir(mode=0o700, exist_ok=True)
            with suppress(FileExistsError):
                (self.directory / ".brv").mkdir()
            with ExitStack() as stack:
                # Nameless files, not pipes: the input is ready at once, and a command that
                # outlives its worker can still print.
                given, out, err = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
                given.write(f"{text}\n".encode() if text else b"")
                given.seek(0)
                lock = stack.enter_context(self._new_writer_file()) if writes else None
                process = subprocess.Popen(
                    [str(program), *arguments],
                    stdin=given,
                    stdout=out,
                    stderr=err,
                    cwd=self.directory,
                    env={**self.environment, "PATH": path, "PWD": str(self.directory)},
                    pass_fds=[lock.fileno()] if lock else [],
                    start_new_session=True,
                )
                try:
                    if lock:
                        lock.write(f"{socket.gethostname()} {process.pid}".encode())
                finally:
                    code = _wait(process, seconds)
                return Output(code, _content(out), _content(err))
        except (PermissionError, FileNotFoundError, FileExistsError, NotADirectoryError) as error:
            raise Misconfigured(
                f"brv cannot be run ({error.filename}: {error.strerror}); mend that path"
            ) from None
        except OSError as error:
            raise Unavailable(f"brv cannot be run ({error.strerror})") from None

    def stop_stray_writer(self) -> bool:
        """End a dead worker's command, which could yet hand in its text. True if there was one."""
        try:
            with self.writer_file.open("rb") as file:
                if try_lock(file.fileno()):
                    return False
                host, _, pid = file.read().decode().rpartition(" ")
        except FileNotFoundError:
            return False
        if host == socket.gethostname():
            with suppress(ProcessLookupError):
                os.killpg(int(pid), signal.SIGKILL)
        self.writer_file.unlink()
        return True

    def _new_writer_file(self) -> IO[bytes]:
        self.writer_file.unlink(missing_ok=True)  # an earlier command may still hold its lock
        self.writer_file.parent.mkdir(mode=0o700, exist_ok=True)
        file = self.writer_file.open("xb", buffering=0)
        fcntl.flock(file, fcntl.LOCK_EX)
        return file

    def _find(self) -> Path:
        usual = (str(Path(place).expanduser()) for place in _USUAL_PLACES)
        path = os.pathsep.join([self.environment.get("PATH", os.defpath), *usual])
        if found := shutil.which("brv", path=path):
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


def _content(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
