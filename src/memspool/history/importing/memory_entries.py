"""Imports MEMORY.md or USER.md."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import Row, bindparam, func, select

from memspool.config.files import read_text
from memspool.errors import EventTooLarge, InvalidInput, SettingsError
from memspool.events import IMPORTED, Kind, Mirror, Origin, Target
from memspool.history.importing.fields import Broken
from memspool.history.importing.memory_files import entries_in, path_of
from memspool.history.importing.run import UNSENT, Run
from memspool.journal.records import entries, tombstones
from memspool.journal.records.events import Appender
from memspool.journal.schema import ENTRIES, EVENTS
from memspool.text.safe import normalized

_LINE_ENDS = re.compile(r"(?<![ \t])[ \t]+\n")
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1f]")
_JSON = re.compile(r'[\s\[]*\{\s*"')
_E, _WRITES = EVENTS.c, EVENTS.alias()
_LATEST_WRITE = select(func.max(_WRITES.c.id)).filter_by(
    profile=ENTRIES.c.profile, subject=ENTRIES.c.subject, kind=Kind.MIRROR.value
)
_VERSIONS = (
    select(_E.id, _E.kind, _E.origin, _E.subject, _E.user_id, UNSENT.label("unsent"))
    .join_from(ENTRIES, EVENTS, EVENTS.c.id == _LATEST_WRITE.scalar_subquery())
    .where(ENTRIES.c.profile == bindparam("profile"), ENTRIES.c.target == bindparam("target"))
    .where(ENTRIES.c.text.in_(bindparam("spellings", expanding=True)))
)


class StoredEntries:
    """Finds a profile's entries by their words, however an editor has saved them."""

    def __init__(self, run: Run) -> None:
        self._spellings: dict[str, set[str]] = defaultdict(set)
        with run.database.read() as tx:
            for (text,) in tx.execute(select(ENTRIES.c.text).filter_by(profile=run.profile)):
                self._spellings[_words(text)].add(text)

    def versions_of(
        self, appender: Appender, target: Target, text: str
    ) -> Sequence[Row[int, str, str, str | None, str, bool]]:
        """Return each user's latest write of the entry, and whether that is `unsent`."""
        spellings = self._spellings[_words(text)]
        spellings.add(text)  # the caller may store it next
        where = {"profile": appender.profile, "provider": appender.provider, "target": target}
        return appender.tx.execute(_VERSIONS, spellings=list(spellings), **where).all()


def import_entries(run: Run, path: Path, target: Target) -> None:
    """Import a file's entries. One that any user has is known, unless the import names a user."""
    origin = Origin(session_id="import", user_id=run.user_id, labels={IMPORTED: "true"})
    origin = run.scoped(origin, by_hermes=False)
    written = path.stat().st_mtime
    try:
        texts = entries_in(run.runtime, target, path)
    except SettingsError as error:  # the caller names the file, and goes on with a folder's others
        raise InvalidInput(str(error).removeprefix(str(path)).lstrip(", ")) from None
    if path.resolve() != path_of(run.runtime, target).resolve():  # the plugin follows that verbatim
        _refuse_other_kinds(read_text(path))
        texts = list(dict.fromkeys(_LINE_ENDS.sub("\n", text) for text in texts))
    stored = StoredEntries(run)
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
                unsent = [row[:3] for row in known if row.unsent and not run.index_only]
                run.send(appender, unsent)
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


def _words(text: str) -> str:
    return " ".join(normalized("NFC", text).split())


def _refuse_other_kinds(content: str) -> None:
    """Refuse what is no memory file, as any file would pass for one long entry."""
    if len(_CONTROLS.findall(content.rstrip("\0"))) > 2 + len(content) // 20:
        raise InvalidInput("this is not text; save it as UTF-8")
    if _JSON.match(content) and "\n§" not in content:
        raise InvalidInput("this is JSON, not memory entries; give it a name that ends in .json")
