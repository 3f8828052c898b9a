"""Compares and merges sequences, in time that grows with their length and not its square."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import TypeVar

T = TypeVar("T")
Pair = tuple[int, int]

# `difflib` is used where even its worst case takes no more than this for each item.
_STEPS_PER_ITEM = 200
# Otherwise the sequences are cut at runs that each has just once, of these lengths in turn.
_RUN_LENGTHS = (1, 4, 32)


def interleave(*rankings: Iterable[T]) -> list[T]:
    """Take the first item of each ranking, then the second, and so on. Empty items are left out."""
    return [item for rank in zip_longest(*rankings) for item in rank if item]


def shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    """Count the items that both start with."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(first), len(second)))


def overlap(first: Sequence[str], second: Sequence[str]) -> int:
    """Return the length of the longest run that ends `first` and starts `second`.

    This is the prefix function of Knuth, Morris and Pratt.
    """
    if not (length := min(len(first), len(second))):
        return 0
    joined = [*second[:length], None, *first[-length:]]
    borders = [0]
    for item in joined[1:]:
        border = borders[-1]
        while border and item != joined[border]:
            border = borders[border - 1]
        borders.append(border + (item == joined[border]))
    return borders[-1]


def common_items(
    first: Sequence[str], second: Sequence[str], run_lengths: Sequence[int] = _RUN_LENGTHS
) -> list[Pair]:
    """Pair the positions of equal items, so that both positions rise. Long runs are preferred."""
    if not first or not second:
        return []
    if _is_cheap(first, second):
        blocks = SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks()
        return [(a + i, b + i) for a, b, size in blocks for i in range(size)]
    if whole := _as_subsequence(first, second):
        return whole
    if not run_lengths:
        return _longest_rising(list(_by_occurrence(first, second)))
    pairs: list[Pair] = []
    start_a = start_b = 0
    anchors = _longest_rising(_unique_runs(first, second, run_lengths[0]))
    for end_a, end_b in [*anchors, (len(first), len(second))]:
        between = common_items(first[start_a:end_a], second[start_b:end_b], run_lengths[1:])
        pairs += [(start_a + a, start_b + b) for a, b in between]
        pairs.append((end_a, end_b))
        start_a, start_b = end_a + 1, end_b + 1
    return pairs[:-1]


def _is_cheap(first: Sequence[str], second: Sequence[str]) -> bool:
    """Estimate whether `difflib`, which may rescan all equal pairs for each match, is linear."""
    counts = Counter(second)
    equal_pairs = sum(counts.get(item, 0) for item in first)
    steps = min(len(first), len(second), equal_pairs) * (len(first) + equal_pairs)
    return steps <= _STEPS_PER_ITEM * (len(first) + len(second))


def _as_subsequence(first: Sequence[str], second: Sequence[str]) -> list[Pair] | None:
    """Pair every item of `first`, if `second` has them all in that order."""
    pairs: list[Pair] = []
    for position, item in enumerate(second):
        if item == first[len(pairs)]:
            pairs.append((len(pairs), position))
            if len(pairs) == len(first):
                return pairs
    return None


def _unique_runs(first: Sequence[str], second: Sequence[str], length: int) -> list[Pair]:
    """Pair the starts of the runs of this length that each sequence has exactly once."""
    ours, theirs = _starts_of_unique_runs(first, length), _starts_of_unique_runs(second, length)
    return [(start, theirs[run]) for run, start in ours.items() if run in theirs]


def _starts_of_unique_runs(items: Sequence[str], length: int) -> dict[tuple[str, ...], int]:
    runs = list(zip(*(items[offset:] for offset in range(length)), strict=False))
    counts = Counter(runs)
    return {run: start for start, run in enumerate(runs) if counts[run] == 1}


def _by_occurrence(first: Sequence[str], second: Sequence[str]) -> Iterator[Pair]:
    """Pair each item's first occurrences with one another, then its second ones, and so on."""
    unpaired = defaultdict(list)
    for position in reversed(range(len(second))):
        unpaired[second[position]].append(position)
    for position, item in enumerate(first):
        if unpaired[item]:
            yield position, unpaired[item].pop()


def _longest_rising(pairs: list[Pair]) -> list[Pair]:
    """Of pairs whose first positions rise, keep the most whose second positions rise too."""
    ends: list[int] = []  # for each length, the lowest second position that a chain ends in
    lengths = []
    for _, position in pairs:
        length = bisect_left(ends, position)
        ends[length : length + 1] = [position]
        lengths.append(length)
    chain: list[Pair] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - 1 - len(chain):
            chain.append(pair)
    return chain[::-1]
