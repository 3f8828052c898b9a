"""The errors that reach a caller. No message holds a key or conversation text.

MemspoolError
├── SettingsError
├── InvalidInput
│   └── EventTooLarge
└── JournalError
    ├── JournalDamaged
    │   └── JournalReplaced (private)
    ├── JournalTooNew
    │   └── UnreadableEvent (private)
    ├── JournalBusy (private)
    └── JournalUnreachable (private)
"""

import traceback


class MemspoolError(Exception):
    """The base of every error that Memspool raises on purpose."""


class SettingsError(MemspoolError):
    """A setting or a settings file is wrong. The message names the file and the key."""


class InvalidInput(MemspoolError, ValueError):
    """An argument cannot be used."""


class EventTooLarge(InvalidInput):
    """An event is over `max_event_bytes` after cleaning, or is nested absurdly deep."""


class JournalError(MemspoolError):
    """The journal cannot be used just now. What it accepted earlier is unaffected."""

    writes_only = False
    """The cause keeps the journal from being written, but not from being read."""


class JournalDamaged(JournalError):
    """The file is not a readable journal. Memspool leaves it as it is."""


class JournalReplaced(JournalDamaged):
    """The file that this process opened was deleted, or another journal has taken its place."""


class JournalTooNew(JournalError):
    """A later release of Memspool wrote this journal. Memspool leaves it as it is."""


class UnreadableEvent(JournalTooNew, ValueError):
    """A stored event has a kind, a version or a field that this release does not know."""


class JournalBusy(JournalError):
    """Another Memspool process is holding the write lock, for instance to rewrite the file."""

    writes_only = True


class JournalDeadlock(JournalBusy):
    """The server undid this transaction so that another could go on. It may be run again."""


class RowRefused(JournalError):
    """A row breaks one of the journal's constraints, and would do so however often it is tried."""


class JournalUnreachable(JournalError):
    """The journal's server cannot be reached, or will not let us in."""

    in_doubt = False
    """The connection was lost during a commit, which may have taken effect."""


def describe(error: BaseException) -> str:
    """Name an error for a log. A foreign error's message may quote user text, so it is left out."""
    if isinstance(error, MemspoolError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    places = ", from ".join(
        f"{'/'.join(frame.filename.split('/')[-2:])}:{frame.lineno}" for frame in reversed(frames)
    )
    reason = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
    return type(error).__name__ + reason + (f" at {places}" if places else "")
