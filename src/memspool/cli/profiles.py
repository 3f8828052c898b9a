"""Finds the profiles that a command with `--all-profiles` is about."""

import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from memspool.client.status import neighbour
from memspool.config.profile import Profile, resolve_home
from memspool.errors import JournalError, MemspoolError
from memspool.hermes.install import is_chosen
from memspool.hermes.profiles import profiles_beside
from memspool.ingest import inbox
from memspool.ingest.runtime import Runtime
from memspool.journal import Database, Transaction, open_journal
from memspool.journal.queue import overview

AllProfilesOption = Annotated[
    bool,
    typer.Option(
        "--all-profiles",
        help="Cover each Hermes profile that uses Memspool, and all others in their journals.",
    ),
]


@dataclass(frozen=True)
class Target:
    """A profile, with the runtime of a home through which its journal is reached."""

    name: str
    runtime: Runtime
    database: Database

    @property
    def is_here(self) -> bool:
        """Whether the runtime is this profile's own. If not, its home is on another machine."""
        return self.name == self.runtime.profile.name

    def reading(self) -> AbstractContextManager[Transaction]:
        """Begin a read that sees every accepted write as a job."""
        with inbox.writes_optional():
            inbox.catch_up(self.database, self.name)
        return self.database.read()

    @property
    def selector(self) -> str:
        """What makes another command act on this profile."""
        home = f"--home {shlex.quote(str(self.runtime.profile.home))}"
        return home if self.is_here else f"MEMSPOOL_PROFILE={shlex.quote(self.name)} and {home}"


@dataclass(frozen=True)
class Targets:
    """The profiles that were found, and the homes whose settings or journal cannot be read."""

    found: list[Target]
    unreadable: dict[Path, MemspoolError]


@contextmanager
def open_targets(
    home: Path | None, *, all_profiles: bool, forwards: bool = True
) -> Iterator[Targets]:
    """Open one home's profile, or all. Among several, one that is broken hides no other."""
    found: dict[tuple[object, str], Target] = {}
    unreadable: dict[Path, MemspoolError] = {}
    with ExitStack() as opened:
        for each in _homes(resolve_home(home)) if all_profiles else [resolve_home(home)]:
            try:
                runtime = opened.enter_context(closing(Runtime(each, forwards=forwards)))
            except MemspoolError as error:
                if not all_profiles:
                    raise
                unreadable[each] = error
                continue
            name = runtime.profile.name
            found.setdefault((_journal(runtime), name), Target(name, runtime, runtime.database))
        journals = {_journal(target.runtime): target.runtime for target in reversed(found.values())}
        for journal, runtime in journals.items() if all_profiles else ():
            try:
                with runtime.database.read() as tx:
                    names = [n for n in overview.profiles(tx) if (journal, n) not in found]
            except JournalError:
                continue  # whoever reads that home's own profile meets the same error
            for name in names:
                other = open_journal(neighbour(runtime.profile, name))
                database = opened.enter_context(closing(other))
                found[journal, name] = Target(name, runtime, database)
        yield Targets(list(found.values()), unreadable)


def _homes(named: Path) -> list[Path]:
    """Return the homes of one Hermes that use Memspool, or else the one that was named."""
    return [home for home in profiles_beside(named) if _uses_memspool(home)] or [named]


def _uses_memspool(home: Path) -> bool:
    try:
        return is_chosen(home) or Profile.load(home).has_journal
    except MemspoolError:
        return True  # it may well do, and opening it reports the error


def _journal(runtime: Runtime) -> object:
    return runtime.profile.postgres_url or runtime.profile.journal_path
