"""Working space on disk, so that memory does not grow with the size of a file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from memspool.errors import MemspoolError


@contextmanager
def scratch(schema: str) -> Iterator[sqlite3.Connection]:
    """Open a temporary database. SQLite unlinks it at once, so a kill leaves no text behind."""
    try:
        with closing(sqlite3.connect("")) as space:
            space.executescript(f"PRAGMA journal_mode=OFF; PRAGMA temp_store=FILE; {schema}")
            space.row_factory = sqlite3.Row
            yield space
    except sqlite3.Error as error:
        raise MemspoolError(
            f"the temporary file of this command failed ({error}); set TMPDIR to a folder with "
            "room for the history's text, and run it again"
        ) from None
