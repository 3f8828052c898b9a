"""A durable job queue for an AI agent's memory.

The names in `__all__` are the API for agents, and `memspool.results` has the types of its results.
`memspool.providers` and `memspool.testing` are for authors of adapters. The rest is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from memspool.config.installation import require_posix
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
    from memspool.client.async_client import AsyncClient, AsyncSession
    from memspool.client.client import Client
    from memspool.client.receipt import Receipt
    from memspool.client.session import Session

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "AsyncSession",
    "Client",
    "EventTooLarge",
    "InvalidInput",
    "JournalDamaged",
    "JournalError",
    "JournalTooNew",
    "MemspoolError",
    "Receipt",
    "Session",
    "SettingsError",
]

# The clients need pydantic, which a bare `import memspool` should not pay for.
_LOADED_ON_USE = {
    "AsyncClient": "memspool.client.async_client",
    "AsyncSession": "memspool.client.async_client",
    "Client": "memspool.client.client",
    "Receipt": "memspool.client.receipt",
    "Session": "memspool.client.session",
}


def __getattr__(name: str) -> Any:
    if name in _LOADED_ON_USE:
        require_posix()
        return getattr(import_module(_LOADED_ON_USE[name]), name)
    raise AttributeError(f"module 'memspool' has no attribute {name!r}")
