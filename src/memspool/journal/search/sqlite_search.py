"""Full-text matching on SQLite.

FTS5 only lists the passages that hold each word. Its own ranking would read every one of them, at
ten times the cost, so the lists are added up here and only the best passages are read.
The lists are taken whole: cutting them to their newest entries would lose old memories.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import islice, repeat

from memspool.journal.db.database import Matches, Transaction
from memspool.journal.search.passages import IN_SCOPE, rarity
from memspool.text.terms import any_of

_HOLDERS = "SELECT json_group_array(rowid) FROM passage_index WHERE passage_index MATCH :query"
_NOT_INDEXED = "SELECT id, terms FROM passages WHERE id > (SELECT last_id FROM passages_indexed)"
_LENGTHS = "SELECT id, sz FROM passage_index_docsize WHERE id IN :ids"  # FTS5's count of terms
_VISIBLE = f"SELECT id, length(terms) FROM passages p WHERE id IN :ids AND {IN_SCOPE}"

_WEIGHED = 300  # many passages hold the same words, and then the short ones are the best

_Word = tuple[float, list[int]]
"""Its weight, and the passages that hold it, oldest first."""


def match(tx: Transaction, words: list[str], scope: dict[str, object], limit: int) -> Matches:
    holders = {word: json.loads(tx.value(_HOLDERS, query=any_of([word]))) for word in words}
    lengths = {}
    for passage_id, terms in tx.rows(_NOT_INDEXED):
        lengths[passage_id] = len(held := terms.split())
        for word in holders.keys() & held:
            holders[word].append(passage_id)
    counts = {word: len(ids) for word, ids in holders.items()}
    total = tx.value("SELECT MAX(id) FROM passages") or 0
    rarest_first = [(rarity(len(ids), total), ids) for ids in sorted(holders.values(), key=len)]

    best: dict[int, int] = {}
    for ids in _growing(_ranked(tx, rarest_first, lengths), limit):
        visible = dict(tx.rows(_VISIBLE, ids=ids, **scope))
        best |= {each: visible[each] for each in ids if each in visible}
        if len(best) >= limit:
            break
    return Matches(dict(islice(best.items(), limit)), counts, total)


def _ranked(tx: Transaction, words: list[_Word], lengths: dict[int, int]) -> Iterator[int]:
    """By BM25 with its customary constants and each word counted once, some hundreds at a time."""
    wanted = _WEIGHED
    given: set[int] = set()
    while True:
        scores = _scores(words, wanted)
        leading = sorted(scores, key=scores.__getitem__, reverse=True)[:wanted]
        if not (ids := [each for each in leading if each not in given]):
            return
        lengths |= {each: _varint(size) for each, size in tx.rows(_LENGTHS, ids=ids)}
        usual = sum(map(lengths.__getitem__, ids)) / len(ids)
        yield from sorted(ids, key=lambda i: -scores[i] / (1.3 + 0.9 * lengths[i] / usual))
        given.update(ids)
        wanted *= 8


def _scores(rarest_first: list[_Word], wanted: int) -> dict[int, float]:
    """The sum of its words' weights, for each passage that can be among the `wanted` best."""
    scores: dict[int, float] = {}
    within_reach = sum(weight for weight, _ in rarest_first)
    to_beat = 0.0
    for weight, ids in rarest_first:
        raised = {each: scores[each] + weight for each in scores.keys() & ids}
        if within_reach > to_beat:
            scores.update(zip(reversed(ids), repeat(weight)))  # of equals, the newer stays ahead
        scores.update(raised)
        within_reach -= weight
        if not to_beat and len(scores) >= wanted:
            to_beat = weight
    return scores


def _growing(ids: Iterable[int], size: int) -> Iterator[list[int]]:
    """The first are usually enough, but may all be other users'."""
    rest = iter(ids)
    while some := list(islice(rest, size)):
        yield some
        size *= 2


def _varint(encoded: bytes) -> int:
    value = 0
    for byte in encoded:
        value = value << 7 | byte & 0x7F
    return value
