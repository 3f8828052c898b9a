"""Full-text matching on SQLite.

FTS5 only lists the passages that hold each word. Its own ranking would read every one of them, at
twenty times the cost, so the lists are added up here and only the best passages are read.
"""

import json
from collections.abc import Iterator

from memspool.journal.database import Matches, Transaction
from memspool.journal.passages import IN_SCOPE, rarity
from memspool.text.terms import any_of

_HOLDERS = "SELECT json_group_array(rowid) FROM passage_index WHERE passage_index MATCH :query"
_NOT_INDEXED = "SELECT id, terms FROM passages WHERE id > (SELECT last_id FROM passages_indexed)"
_SIZES = f"SELECT id, length(terms) FROM passages p WHERE id IN :ids AND {IN_SCOPE}"

_READ_FOR_EACH = 2  # match that is wanted, as their lengths may yet change their order


def match(tx: Transaction, words: list[str], scope: dict[str, object], limit: int) -> Matches:
    holders = _holders(tx, words)
    counts = {word: len(ids) for word, ids in holders.items()}
    total = tx.value("SELECT MAX(id) FROM passages") or 0
    scores: dict[int, float] = {}
    for word in sorted(words, key=counts.__getitem__):
        weight, ids = rarity(counts[word], total), holders[word]
        raised = {each: scores[each] + weight for each in scores.keys() & ids}
        scores |= dict.fromkeys(reversed(ids), weight)  # of equals, the newer stays ahead
        scores |= raised

    sizes: dict[int, int] = {}
    wanted = _READ_FOR_EACH * limit
    for ids in _growing(sorted(scores, key=scores.__getitem__, reverse=True), wanted):
        sizes.update(tx.rows(_SIZES, ids=ids, **scope))
        if len(sizes) >= limit:
            break
    usual = sum(sizes.values()) / (len(sizes) or 1)
    # BM25 with its customary constants, and each word counted once.
    final = {each: scores[each] / (1.3 + 0.9 * size / usual) for each, size in sizes.items()}
    best = sorted(final, key=lambda each: (final[each], each), reverse=True)[:limit]
    return Matches({each: sizes[each] for each in best}, counts, total)


def _holders(tx: Transaction, words: list[str]) -> dict[str, list[int]]:
    """For each word, the passages of all users that hold it, oldest first."""
    holders = {word: json.loads(tx.value(_HOLDERS, query=any_of([word]))) for word in words}
    wanted = set(words)
    for passage in tx.rows(_NOT_INDEXED):
        for word in wanted.intersection(passage.terms.split()):
            holders[word].append(passage.id)
    return holders


def _growing(ids: list[int], size: int) -> Iterator[list[int]]:
    """Most of the best may be other users'."""
    start = 0
    while start < len(ids):
        yield ids[start : start + size]
        start, size = start + size, 2 * size
