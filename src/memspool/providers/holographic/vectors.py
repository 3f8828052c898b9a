"""Holographic reduced representations, bit-compatible with the vectors that Hermes stores.

A vector is a row of angles. Binding adds angles; bundling takes the angle of the summed phasors.
This module needs NumPy. Without it, facts are stored with no vector, as Hermes does.
"""

import hashlib
import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]

_PUNCTUATION = ".,!?;:\"'()[]{}"
_ANGLES_PER_DIGEST = 16


def encode_fact(text: str, entities: Iterable[str], dim: int) -> bytes:
    """Return the vector of a fact's text and names, as Hermes stores it."""
    role = _atom("__hrr_role_entity__", dim)
    names = [_atom(name.lower(), dim) + role for name in entities]
    return _bundle([_as_content(text, dim), *names]).tobytes()


def similarities(query: str, stored: Iterable[bytes | None]) -> list[float]:
    """Score each stored vector's likeness to `query`, from -1 to 1. A missing one scores 0."""
    probes: dict[int, Vector] = {}
    scores = []
    for blob in stored:
        if not blob or len(blob) % 8:
            scores.append(0.0)
            continue
        vector = np.frombuffer(blob, dtype=np.float64)
        if len(vector) not in probes:
            probes[len(vector)] = _as_content(query, len(vector))
        scores.append(float(np.cos(vector - probes[len(vector)]).mean()))
    return scores


@lru_cache(maxsize=512)
def _atom(word: str, dim: int) -> Vector:
    blocks = range(math.ceil(dim / _ANGLES_PER_DIGEST))
    digests = b"".join(hashlib.sha256(f"{word}:{block}".encode()).digest() for block in blocks)
    return np.frombuffer(digests, dtype="<u2")[:dim].astype(np.float64) * (math.tau / 65536)


def _bundle(vectors: Iterable[Vector]) -> Vector:
    total = np.asarray(sum(np.exp(1j * vector) for vector in vectors))
    return np.asarray(np.angle(total) % math.tau, dtype=np.float64)


def _as_content(text: str, dim: int) -> Vector:
    words = [word for token in text.lower().split() if (word := token.strip(_PUNCTUATION))]
    bundle = _bundle(_atom(word, dim) for word in words or ["__hrr_empty__"])
    return bundle + _atom("__hrr_role_content__", dim)
