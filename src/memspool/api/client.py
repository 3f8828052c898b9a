"""The public client. Its calls on history load their code when they are first made."""

import io
import os
from typing import Any, BinaryIO

from memspool import client
from memspool.errors import InvalidInput

File = str | os.PathLike[str] | BinaryIO


class Client(client.Client):
    """One profile's memory. Safe to share between threads, and to use after a fork.

    A call on history does what the command of that name does, without asking, and returns a report.
    """

    def import_history(
        self,
        source: File,
        *,
        dry_run: bool = False,
        index_only: bool = False,
        user_id: str | None = None,
    ) -> dict[str, Any]:
        """Add past conversations and memories, each once. A broken line is in `problems`."""
        from memspool.history.importing import import_history

        return import_history(
            self._runtime,
            _file(source, "read"),
            dry_run=dry_run,
            index_only=index_only,
            user_id=user_id,
        )

    def export_history(self, destination: File) -> dict[str, Any]:
        """Write the whole history as JSON Lines, which `import_history` reads."""
        from memspool.history.exporting import export_history

        return export_history(self._runtime, _file(destination, "write"))


def _file(given: File, method: str) -> File:
    is_binary = hasattr(given, method) and not isinstance(given, io.TextIOBase)
    if not (is_binary or (isinstance(given, str | os.PathLike) and given)):
        raise InvalidInput(f"give a path, or a file that is open to {method} in binary mode")
    return given
