"""Stores imported memories as entries, each once."""

import logging
from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import Row, bindparam, func, select

from memspool.errors import EventTooLarge
from memspool.events import IMPORTED, Kind, Mirror, Origin, Target
from memspool.history.importing.fields import Broken, Fact, Item, LeftOut
from memspool.history.importing.run import UNSENT, Run
from memspool.journal.records import entries, tombstones
from memspool.journal.records.events import Appender
from memspool.journal.schema import ENTRIES, EVENTS
from memspool.providers.mem0 import settings as mem0
from memspool.text.quantities import counted
from memspool.text.safe import normalized

log = logging.getLogger(__name__)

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
        self._spellings = run.spellings
        if self._spellings:
            return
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


def import_facts(run: Run, items: Iterable[Item]) -> None:
    """Store a reader's facts as entries, and report the rest."""
    stored, seen = StoredEntries(run), set()
    for item in items:
        if isinstance(item, Fact):
            try:
                fact = item._replace(text=run.runtime.cleaner.text(item.text).strip())
                run.runtime.cleaner.check(Mirror("add", fact.target, fact.text))
            except EventTooLarge as error:
                run.report(Broken(item.place, str(error)))
                continue
            if fact.text and (fact.user, fact.text) not in seen:
                seen.add((fact.user, fact.text))
                _store(run, stored, fact)
        elif isinstance(item, Broken | LeftOut):
            run.report(item)


def import_dump(run: Run, items: Iterable[Item]) -> None:
    """Store Mem0's facts. Those under an id that it has for the profile's owner name no user."""
    owners = (mem0.OWNER, mem0.load_settings(run.runtime.profile.files).user_id)
    of_others = 0

    def assigned() -> Iterator[Item]:
        nonlocal of_others
        for item in items:
            if isinstance(item, Fact) and item.user in owners:
                item = item._replace(user=None)
            of_others += isinstance(item, Fact) and item.user not in (None, run.user_id)
            yield item

    import_facts(run, assigned())
    if of_others:
        log.warning(
            "The file gives a user_id to %s, which only that user recalls; "
            "see `memspool memories --user ID`",
            counted(of_others, "memory"),
        )


def was_an_entry(run: Run, target: Target, text: str) -> bool:
    """Say whether this text is an entry of the import's user, or was one that is now forgotten."""
    if len(text) > run.runtime.cleaner.limit:
        return False
    text, stored = run.runtime.cleaner.text(text).strip(), StoredEntries(run)
    with run.appending() as appender:
        users = [row.user_id for row in stored.versions_of(appender, target, text)]
        is_stored = any(run.user_id in (None, user) for user in users)
        return is_stored or tombstones.has_entry(appender.tx, run.profile, text, run.user_id)


def _store(run: Run, stored: StoredEntries, fact: Fact) -> None:
    """Store a clean fact. One that any user has is known, unless it is for a named user."""
    user = fact.user or run.user_id
    origin = Origin(session_id="import", user_id=user, labels={IMPORTED: "true"})
    origin = run.scoped(origin, by_hermes=False)
    with run.appending() as appender:
        tx = appender.tx
        versions = stored.versions_of(appender, fact.target, fact.text)
        if known := [row for row in versions if user in (None, row.user_id)]:
            unsent = [row[:3] for row in known if row.unsent and not run.index_only]
            run.send(appender, unsent)
            run.count("known")
            run.count("queued", len(unsent))
        elif run.has_lost(tx, origin) or tombstones.has_entry(tx, run.profile, fact.text, user):
            run.count("forgotten")
        else:
            if not run.dry_run:
                appender.at = fact.at
                entries.mirror(appender, origin, "add", fact.target, fact.text, "")
            run.count("entries")
            run.count("queued", not run.index_only)


def _words(text: str) -> str:
    return " ".join(normalized("NFC", text).split())
