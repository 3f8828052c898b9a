"""A durable job queue for an AI agent's memory.

The names in `__all__` are the whole Python API. Every submodule is private.
"""

from typing import TYPE_CHECKING, Any

from memspool.errors import (
    EventTooLarge,
    InvalidInput,
    JournalDamaged,
    JournalError,
    JournalTooNew,
    MemspoolError,
    SettingsError,
)

if TYPE_CHECKING:
    from memspool.client import Client, Session

__all__ = [
    "Client",
    "EventTooLarge",
    "InvalidInput",
    "JournalDamaged",
    "JournalError",
    "JournalTooNew",
    "MemspoolError",
    "Session",
    "SettingsError",
]


def __getattr__(name: str) -> Any:
    # The client needs SQLAlchemy and pydantic, which a bare `import memspool` should not pay for.
    if name in ("Client", "Session"):
        import memspool.client

        return getattr(memspool.client, name)
    raise AttributeError(f"module 'memspool' has no attribute {name!r}")
