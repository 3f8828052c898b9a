"""Imports history from files, and tells what kind of history each one holds."""

import os
import re
from contextlib import closing, nullcontext
from itertools import chain
from pathlib import Path
from typing import BinaryIO, cast

from memspool.errors import InvalidInput
from memspool.history.export import records
from memspool.history.importing import state_db
from memspool.history.importing.chat_log import items_of
from memspool.history.importing.fields import Broken
from memspool.history.importing.json_records import Record, walk
from memspool.history.importing.memory_entries import import_entries
from memspool.history.importing.memory_files import TARGETS
from memspool.history.importing.restoring import restore
from memspool.history.importing.run import Run, announced
from memspool.history.importing.writer import import_conversations
from memspool.history.pacing import LOCK_TIMEOUT, Progress, unwatched
from memspool.ingest import arguments
from memspool.ingest.runtime import Runtime
from memspool.journal import open_journal
from memspool.journal.records import identity
from memspool.results import ImportReport

_OF_A_HOME = ("state.db", "memories/MEMORY.md", "memories/USER.md")
_DATABASE = re.compile(r"\.(db|sqlite3?)(\W|$)")
_MARKDOWN = re.compile(r"\.(md|markdown)(\W|$)")


def import_history(
    runtime: Runtime,
    source: str | os.PathLike[str] | BinaryIO,
    *,
    dry_run: bool = False,
    index_only: bool = False,
    user_id: str | None = None,
    progress: Progress = unwatched,
    unasked: bool = False,
) -> ImportReport:
    """Import a file, a folder, or a binary file object with JSON in it. This is safe to repeat.

    `user_id` is the user for messages that name none.
    """
    runtime.refresh()
    user_id = arguments.user_id(user_id)
    with (
        closing(open_journal(runtime.profile, timeout=LOCK_TIMEOUT)) as database,
        nullcontext() if dry_run else announced(runtime.profile.home),
    ):
        with database.read() as tx:
            began_at = tx.now
        index_only = index_only or runtime.provider is None
        run = Run(runtime, database, dry_run, index_only, user_id, progress, unasked, began_at)
        if not isinstance(source, str | os.PathLike):
            _import(run, source)
        elif (path := Path(source).expanduser()).is_dir():
            _import_folder(run, path)
        else:
            _import(run, path)
        if not dry_run:
            with database.write() as tx:  # a durable commit, which makes the earlier ones so
                identity.touch(tx)
    if run.counts["queued"] and not dry_run:
        runtime.find_worker()
    return cast(ImportReport, run.counts | {"problems": run.problems})


def history_of(home: Path) -> list[Path]:
    """List the files in which a Hermes home has history."""
    return [home / name for name in _OF_A_HOME if (home / name).is_file()]


def _import_folder(run: Run, folder: Path) -> None:
    """Import a folder's files. One file's failure does not stop the others."""
    paths = history_of(folder) or sorted(filter(_is_history, folder.iterdir()))
    if not paths:
        raise InvalidInput(f"{folder} holds no state.db, MEMORY.md, USER.md, .json or .jsonl file")
    for path in paths:
        try:
            _import(run, path)
        except InvalidInput as error:
            run.report(Broken("the whole file", str(error).removeprefix(f"{path}: ")))


def _is_history(path: Path) -> bool:
    name = path.name.lower()
    wanted = name.endswith((".json", ".jsonl", ".ndjson")) or name in ("memory.md", "user.md")
    return wanted and not name.startswith(".") and path.is_file()


def _import(run: Run, source: Path | BinaryIO) -> None:
    run.file = str(source) if isinstance(source, Path) else "the input"
    try:
        if isinstance(source, Path):
            _import_file(run, source)
        else:
            _import_json(run, source)
    except OSError as error:
        raise InvalidInput(f"{run.file}: it cannot be read ({error.strerror})") from None
    except InvalidInput as error:
        raise InvalidInput(f"{run.file}: {error}") from None


def _import_file(run: Run, path: Path) -> None:
    """Import a file by its name: opening a database to look would drop this process's locks."""
    name = path.name.lower()
    path.stat()
    if _DATABASE.search(name) and ".json" not in name:
        import_conversations(run, state_db.items_in(path))
    elif _MARKDOWN.search(name):
        targets = [target for target in TARGETS if target in name]
        if len(targets) != 1:
            raise InvalidInput("name it MEMORY.md or USER.md, to say which of the two it is")
        import_entries(run, path, targets[0])
    else:
        with path.open("rb") as file:
            _import_json(run, file)


def _import_json(run: Run, file: BinaryIO) -> None:
    steps = walk(file)
    before = []
    for step in steps:  # a title above an export's first line must not hide what it is
        before.append(step)
        if isinstance(step, Record) or len(before) > 10:
            break
    if not before:
        raise InvalidInput("it is empty")
    if isinstance(first := before[-1], Record) and records.is_header(first.value):
        records.check_version(first.value)
        if run.user_id:
            raise InvalidInput("an export keeps its own users; import it without naming one")
        restore(run, chain(before[:-1], steps))
    else:
        import_conversations(run, items_of(chain(before, steps)))
