"""The public client. Its calls on history load their code when they are first made."""

import io
import os
from datetime import timedelta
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
        from memspool.history.export.writing import export_history

        return export_history(self._runtime, _file(destination, "write"))

    def switch(
        self, provider: str, *, replay: bool = False, dry_run: bool = False
    ) -> dict[str, Any]:
        """Change the provider. With `replay`, it is sent the history that it lacks."""
        from memspool.history.switch import switch_provider

        return switch_provider(self._runtime, provider, replay=replay, dry_run=dry_run)

    def forget(
        self,
        *,
        session: str | None = None,
        user: str | None = None,
        match: str | None = None,
        dry_run: bool = False,
    ) -> dict[str, Any]:
        """Erase one session, one user, or all that has a text, here and at the providers."""
        from memspool.history.forget import forget

        return forget(self._runtime, session=session, user=user, match=match, dry_run=dry_run)

    def prune(
        self, older_than: str | float | timedelta, *, dry_run: bool = False
    ) -> dict[str, Any]:
        """Drop delivered history that is older than "90d", a `timedelta`, or so many seconds."""
        from memspool.history.prune import prune

        return prune(self._runtime, older_than, dry_run=dry_run)


def _file(given: File, method: str) -> File:
    is_binary = hasattr(given, method) and not isinstance(given, io.TextIOBase)
    if not (is_binary or (isinstance(given, str | os.PathLike) and given)):
        raise InvalidInput(f"give a path, or a file that is open to {method} in binary mode")
    return given
