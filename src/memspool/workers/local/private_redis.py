"""A Redis for one local stack: on a unix socket, with no port and no persistence."""

import logging
import os
import shutil
import socket
import tempfile
from pathlib import Path

log = logging.getLogger(__name__)

_PROGRAMS = ("redis-server", "valkey-server")
_PREFIX = "memspool-"
_LONGEST_DIRECTORY = 60  # a socket's whole path may be about 100 bytes


def find_program() -> str | None:
    """Return the path of the Redis or Valkey server, if one is on PATH."""
    return next(filter(None, map(shutil.which, _PROGRAMS)), None)


def new_socket() -> Path:
    """Choose a socket path in a new 0700 directory.

    It is not in the home, whose path may be too long, and where a socket would break copying.
    """
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) > _LONGEST_DIRECTORY or not parent.replace("/", "").isalnum():
        parent = "/tmp"  # the path also has to pass through a URL unchanged
    return Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)) / "redis.sock"


def command(program: str, path: Path) -> list[str]:
    """Return the command that starts Redis on the socket at `path`."""
    options = {
        "port": "0",
        "unixsocket": str(path),
        "unixsocketperm": "700",
        "dir": str(path.parent),
        "save": "",
        "appendonly": "no",
        "maxmemory": "256mb",
        "maxmemory-policy": "volatile-lru",  # only cache keys expire, so only they are evicted
        "loglevel": "warning",
    }
    return [program, *(word for name, value in options.items() for word in (f"--{name}", value))]


def answers(path: Path) -> bool:
    """Return whether the Redis at `path` answers a ping."""
    return _ask(path, b"PING") == b"+PONG\r\n"


def shut_down(path: Path) -> None:
    """Stop the Redis at `path`, if any, by asking it: a recorded process id could be another's."""
    if not path.parent.name.startswith(_PREFIX):
        return
    _ask(path, b"SHUTDOWN NOSAVE")
    remove_socket(path)


def remove_socket(path: Path) -> None:
    """Remove a socket and the directory that `new_socket` made for it."""
    if not path.parent.name.startswith(_PREFIX):
        return
    try:
        path.unlink(missing_ok=True)
        path.parent.rmdir()
    except FileNotFoundError:
        return
    except OSError as error:
        log.warning("Could not remove %s: %s", path.parent, error.strerror)


def _ask(path: Path, request: bytes) -> bytes | None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(2)
        try:
            connection.connect(str(path))
            connection.sendall(request + b"\r\n")
            return connection.recv(64)
        except OSError:
            return None
