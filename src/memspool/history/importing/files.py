"""Imports history from files, and tells what kind of history each one holds."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from itertools import chain
from pathlib import Path, PurePath
from typing import BinaryIO, cast

from memspool.config.files import decode_text
from memspool.errors import InvalidInput, SettingsError
from memspool.history.export import records
from memspool.history.importing import folders, formats, state_db
from memspool.history.importing.fields import Broken
from memspool.history.importing.folders import Contents, File
from memspool.history.importing.formats import READABLE, UnknownFormat, markdown
from memspool.history.importing.json_records import Record, walk
from memspool.history.importing.memory_entries import import_dump, import_facts, was_an_entry
from memspool.history.importing.memory_files import BETWEEN_ENTRIES, path_of
from memspool.history.importing.restoring import restore
from memspool.history.importing.run import Run, announced
from memspool.history.importing.writer import import_conversations
from memspool.history.pacing import LOCK_TIMEOUT, Progress, unwatched
from memspool.ingest import arguments
from memspool.ingest.inbox import catch_up
from memspool.ingest.runtime import Runtime
from memspool.journal import open_journal
from memspool.journal.records import identity
from memspool.results import ImportReport

_OF_A_HOME = ("state.db", "memories/MEMORY.md", "memories/USER.md")
_DATABASE = re.compile(r"\.(db|sqlite3?)(\W|$)")
_NOT_MARKDOWN = (".json", ".jsonl", ".zip")
_MARKDOWN_LIMIT = 32 * 2**20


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
    """Import a file, a folder, a zip or an open binary file. This is safe to repeat.

    `user_id` is the user for messages that name none.
    """
    runtime.refresh()
    user_id = arguments.user_id(user_id)
    with (
        closing(open_journal(runtime.profile, timeout=LOCK_TIMEOUT)) as database,
        nullcontext() if dry_run else announced(runtime.profile.home),
    ):
        catch_up(database, runtime.profile.name, index=True)
        with database.read() as tx:
            began_at = tx.now
        index_only = index_only or runtime.provider is None
        run = Run(runtime, database, dry_run, index_only, user_id, progress, unasked, began_at)
        _import_source(run, source)
        if not dry_run:
            with database.write() as tx:  # a durable commit, which makes the earlier ones so
                identity.touch(tx)
    if run.counts["queued"] and not dry_run:
        runtime.find_worker()
    lists = {"problems": run.problems, "skipped_files": run.skipped_files}
    return cast(ImportReport, run.counts | lists | {"left_out": run.left_out})


def history_of(home: Path) -> list[Path]:
    """List the files in which a Hermes home has history."""
    return [home / name for name in _OF_A_HOME if (home / name).is_file()]


def _import_source(run: Run, source: str | os.PathLike[str] | BinaryIO) -> None:
    """Import what the caller has named or opened, and put its name on any error."""
    name = str(Path(source).expanduser()) if isinstance(source, str | os.PathLike) else "the input"
    run.file = name
    try:
        with folders.reading():
            if not isinstance(source, str | os.PathLike):
                _import_opened(run, source)
            elif (path := Path(name)).is_dir():
                _import_all(run, _contents_of(run, path))
            else:
                _import_file(run, folders.on_disk(path))
    except InvalidInput as error:
        raise InvalidInput(f"{name}: {error}") from None


def _contents_of(run: Run, folder: Path) -> Contents:
    def report(error: OSError) -> None:
        run.file = error.filename
        run.report(Broken("the whole folder", f"it cannot be read ({error.strerror})"))

    if of_home := history_of(folder):
        return Contents(list(map(folders.on_disk, of_home)), [])
    return folders.of_folder(folder, on_error=report)


def _import_all(run: Run, contents: Contents) -> None:
    """Import the files of a folder or a zip. One file's failure does not stop the others."""
    unknown = []
    for file in contents.chosen:
        run.file = str(file.path)
        try:
            with folders.reading():
                _import_file(run, file, may_be_zip=False)
        except UnknownFormat:
            unknown.append(run.file)
        except InvalidInput as error:
            run.report(Broken("the whole file", str(error).removesuffix(f". {READABLE}")))
    if len(unknown) == len(contents.chosen) and not run.problems:
        has_zips = any(name.lower().endswith(".zip") for name in contents.skipped)
        advice = "; import each of the zips in it" if has_zips else ""
        raise InvalidInput(f"it holds no file of a known format{advice}. {READABLE}")
    for name in sorted(unknown + contents.skipped):
        run.skip_file(name)


def _import_file(run: Run, file: File, *, may_be_zip: bool = True) -> None:
    """Import a file. A database is known by its name: a look would drop this process's locks."""
    name = file.path.name.lower()
    if isinstance(file.path, Path) and _DATABASE.search(name) and ".json" not in name:
        import_conversations(run, state_db.items_in(file.path))
        return
    with file.open() as opened:
        if markdown.is_markdown(file.path) and not name.endswith(_NOT_MARKDOWN):
            _import_markdown(run, opened, file.path, file.modified)
        elif may_be_zip:
            _import_zip_or_json(run, opened)
        else:
            _import_json(run, opened)


def _import_opened(run: Run, file: BinaryIO) -> None:
    """Import an open file. Its name counts only for Markdown, which any text could pass for."""
    name = getattr(file, "name", None)
    if isinstance(name, str) and name.lower().endswith((".md", ".markdown")):
        _import_markdown(run, file, Path(name), None)
    else:
        _import_zip_or_json(run, file)


def _import_zip_or_json(run: Run, file: BinaryIO) -> None:
    start = file.read(4)
    if start not in folders.ZIP_STARTS:
        _import_json(run, file, start)
        return
    with _seekable(file, start) as whole, folders.of_zip(whole, run.file) as contents:
        _import_all(run, contents)


@contextmanager
def _seekable(file: BinaryIO, start: bytes) -> Iterator[BinaryIO]:
    """Copy a pipe to a nameless file, as a zip's list of contents is at its end."""
    if hasattr(file, "seekable") and file.seekable():
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        copy.write(start)
        shutil.copyfileobj(file, copy)
        yield cast(BinaryIO, copy)


def _import_json(run: Run, file: BinaryIO, start: bytes = b"") -> None:
    steps = walk(file, start)
    before = []
    for step in steps:  # a title above an export's first line must not hide what it is
        before.append(step)
        if isinstance(step, Record) or len(before) > 10:
            break
    if not before:
        raise UnknownFormat("it is empty")
    if isinstance(first := before[-1], Record) and records.is_header(first.value):
        records.check_version(first.value)
        if run.user_id:
            raise InvalidInput("an export keeps its own users; import it without naming one")
        restore(run, chain(before[:-1], steps))
        return
    items, are_facts = formats.read_json(chain(before, steps))
    if are_facts:
        import_dump(run, items)
    else:
        import_conversations(run, items)


def _import_markdown(run: Run, file: BinaryIO, path: PurePath, at: float | None) -> None:
    if (target := markdown.target_of(path)) is None:
        raise InvalidInput(f"its name does not say what kind of memory it is. {READABLE}")
    if len(data := file.read(_MARKDOWN_LIMIT + 1)) > _MARKDOWN_LIMIT:
        raise InvalidInput(f"the limit for a Markdown file is {_MARKDOWN_LIMIT:,} bytes; split it")
    try:
        content = decode_text(data, path)
    except SettingsError as error:  # the caller names the file
        raise InvalidInput(str(error).removeprefix(f"{path}, ")) from None
    is_own = Path(path).resolve() == path_of(run.runtime, target).resolve()
    if not is_own:  # the plugin follows the home's own file verbatim
        content = markdown.checked(content)
    of_hermes = is_own or path.parent.name == "memories" or BETWEEN_ENTRIES.search(content)
    # Earlier releases took a whole file for one entry. Its parts must not come again.
    if of_hermes or was_an_entry(run, target, content):
        import_facts(run, markdown.read_hermes(content, target, at))
    else:
        import_facts(run, markdown.read(content, path, target, at))
