"""The agent's side: clean, commit, ring, prefetch."""

from memspool.client.client import Client
from memspool.client.session import Session

__all__ = ["Client", "Session"]
