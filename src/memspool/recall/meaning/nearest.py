"""Holds vectors in memory, and finds those that are nearest to a query."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import bitwise_count  # imported by name, so that NumPy 1 fails here
from numpy.typing import NDArray

from memspool.journal.search.vectors import Stored

Array = NDArray[Any]
Filter = Callable[[Array], Array]
"""Maps an array of `_ROW`s to a mask."""

_ROW = np.dtype(
    [(name, np.int64) for name in ("id", "item", "session", "event")]
    + [("created_at", np.float64), ("platform", np.int64)]
)
_BLOCK_ROWS = 16_384
_EXACT_ROWS = 6_000  # more vectors than this get a first pass by their sign bits
_SHORTLIST = 2_000


@dataclass(frozen=True)
class _Block:
    rows: Array
    vectors: Array
    lengths: Array
    signs: Array

    @classmethod
    def of(cls, rows: Sequence[tuple[Any, ...]], vectors: Sequence[bytes]) -> "_Block":
        matrix = np.frombuffer(b"".join(vectors), np.int8).reshape(len(vectors), -1)
        lengths = np.linalg.norm(matrix.astype(np.float32), axis=1).clip(min=1)
        return cls(np.array(rows, _ROW), matrix, lengths, _signs(matrix))

    def only(self, chosen: Array) -> "_Block":
        return _Block(*(array[chosen] for array in vars(self).values()))

    def __add__(self, other: "_Block") -> "_Block":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return _Block(*map(np.concatenate, pairs))

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class VectorSet:
    """Int8 vectors in a few blocks. It never changes, so that threads search it with no lock."""

    blocks: tuple[_Block, ...] = ()

    @classmethod
    def of_memories(cls, vectors: dict[int, bytes]) -> "VectorSet":
        """Make a set of copied memories' vectors, given by their ids."""
        rows = [(0, item, 0, 0, 0, 0) for item in vectors]
        return cls((_Block.of(rows, list(vectors.values())),) if rows else ())

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    @property
    def bytes(self) -> int:
        """The memory that it takes."""
        return sum(array.nbytes for block in self.blocks for array in vars(block).values())

    def plus(self, stored: Sequence[Stored]) -> "VectorSet":
        """Add passages' vectors. Small blocks are merged, so that each vector is seldom copied."""
        if not stored:
            return self
        rows = [(*each[:5], hash(each.platform)) for each in stored]
        blocks, new = list(self.blocks), _Block.of(rows, [each.vector for each in stored])
        while blocks and len(blocks[-1]) <= min(2 * len(new), _BLOCK_ROWS - len(new)):
            new = blocks.pop() + new
        return VectorSet((*blocks, new))

    def keeping(self, ids: Array) -> "VectorSet":
        """Drop the vectors whose ids are not among these, which are sorted."""
        blocks = []
        for block in self.blocks:
            held = block.rows["id"]
            kept = np.searchsorted(ids, held, "right") > np.searchsorted(ids, held)
            blocks.append(block if kept.all() else block.only(kept))
        return VectorSet(tuple(filter(len, blocks)))

    def nearest(self, query: Array, limit: int, visible: Filter | None = None) -> dict[int, float]:
        """Return the nearest passages or memories that pass the filter, with their cosines."""
        if not self.blocks:
            return {}
        masks = [visible(b.rows) if visible else np.ones(len(b), bool) for b in self.blocks]
        if sum(map(np.count_nonzero, masks)) > _EXACT_ROWS:
            masks = self._shortlist(query, masks)
        found, scores = [], []
        for block, places in zip(self.blocks, map(np.flatnonzero, masks), strict=True):
            found.append(block.rows["item"][places])
            products = np.einsum("ij,j->i", block.vectors[places], query)
            scores.append(products / block.lengths[places])
        items, cosines = np.concatenate(found), np.concatenate(scores)
        best = np.lexsort((items, cosines))[::-1][:limit]  # of equals, the newest comes first
        return dict(zip(items[best].tolist(), cosines[best].tolist(), strict=True))

    def _shortlist(self, query: Array, masks: list[Array]) -> list[Array]:
        """Narrow the masks to the vectors whose signs differ least from the query's."""
        signs = _signs(query[None])
        distances = [
            np.einsum("ij->i", bitwise_count(block.signs ^ signs), dtype=np.int16)
            for block in self.blocks
        ]
        pairs = list(zip(distances, masks, strict=True))
        counts = np.bincount(np.concatenate([distance[mask] for distance, mask in pairs]))
        farthest = np.searchsorted(counts.cumsum(), _SHORTLIST)
        return [mask & (distance <= farthest) for distance, mask in pairs]


def visible_to(
    platform: str, since: float, until: float, sessions: Sequence[int], context_from: int
) -> Filter:
    """Make the filter that mirrors `_VISIBLE` in `journal/search/searcher.py`."""

    def visible(rows: Array) -> Array:
        mask: Array = (rows["created_at"] >= since) & (rows["created_at"] < until)
        if platform:
            mask &= (rows["platform"] == hash("")) | (rows["platform"] == hash(platform))
        if sessions:
            mask &= ~(np.isin(rows["session"], sessions) & (rows["event"] > context_from))
        return mask

    return visible


def _signs(vectors: Array) -> Array:
    """Pack each vector's signs into 64-bit words."""
    bits = np.packbits(vectors > 0, axis=1)
    return np.pad(bits, ((0, 0), (0, -bits.shape[1] % 8))).view(np.uint64)
