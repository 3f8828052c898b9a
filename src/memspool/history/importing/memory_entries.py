"""Imports MEMORY.md or USER.md."""

import re
from pathlib import Path

from memspool.config.files import read_text
from memspool.errors import EventTooLarge, InvalidInput, SettingsError
from memspool.events import Mirror, Origin, Target
from memspool.history.importing.items import Broken
from memspool.history.importing.memory_files import entries_in, path_of
from memspool.history.importing.run import Run
from memspool.journal import imports
from memspool.journal.records import entries, tombstones

_LINE_ENDS = re.compile(r"(?<![ \t])[ \t]+\n")
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1f]")
_JSON = re.compile(r'[\s\[]*\{\s*"')


def import_entries(run: Run, path: Path, target: Target) -> None:
    """An entry that any user has mirrored is known, unless the import is for one user."""
    origin = Origin(session_id="import", user_id=run.user_id, labels={imports.LABEL: "true"})
    origin = run.scoped(origin, by_hermes=False)
    written = path.stat().st_mtime
    try:
        texts = entries_in(run.runtime, target, path)
    except SettingsError as error:  # the caller names the file, and goes on with a folder's others
        raise InvalidInput(str(error).removeprefix(str(path)).lstrip(", ")) from None
    if path.resolve() != path_of(run.runtime, target).resolve():  # the plugin follows that verbatim
        _refuse_other_kinds(read_text(path))
        texts = list(dict.fromkeys(_LINE_ENDS.sub("\n", text) for text in texts))
    with run.database.read() as tx:
        stored = imports.StoredEntries(tx, run.profile)
    for number, text in enumerate(texts, 1):
        try:
            run.runtime.cleaner.check(Mirror("add", target, text))
        except EventTooLarge as error:
            run.report(Broken(f"entry {number}", str(error)))
            continue
        with run.appending() as appender:
            tx = appender.tx
            versions = stored.versions_of(appender, target, text)
            if known := [row for row in versions if run.user_id in (None, row.user_id)]:
                unsent = [row for row in known if row.unsent and not run.index_only]
                if not run.dry_run:
                    imports.send(appender, unsent, run.isolate_users)
                run.count("known")
                run.count("queued", len(unsent))
            elif run.has_lost(tx, origin) or tombstones.has_entry(
                tx, run.profile, text, run.user_id
            ):
                run.count("forgotten")
            else:
                if not run.dry_run:
                    appender.at = written
                    entries.mirror(appender, origin, "add", target, text, "")
                run.count("entries")
                run.count("queued", not run.index_only)


def _refuse_other_kinds(content: str) -> None:
    """Any file would pass for one long entry."""
    if len(_CONTROLS.findall(content.rstrip("\0"))) > 2 + len(content) // 20:
        raise InvalidInput("this is not text; save it as UTF-8")
    if _JSON.match(content) and "\n§" not in content:
        raise InvalidInput("this is JSON, not memory entries; give it a name that ends in .json")
