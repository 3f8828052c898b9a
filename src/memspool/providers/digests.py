"""Computes the names of users' private places at a provider."""

import hashlib
import json

from memspool.events import Origin


def digest(*parts: str | None) -> str:
    """Return 32 hexadecimal digits that stand for these texts.

    No server changes them by cleaning, cutting or folding case. They end up in stored names, so
    the way in which they are computed must never change.
    """
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def user_digest(origin: Origin) -> str:
    """Return 32 hexadecimal digits for an isolated user, and an empty string for anyone else."""
    return digest(origin.user) if origin.isolated else ""
