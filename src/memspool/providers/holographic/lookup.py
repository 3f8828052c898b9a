"""Finds facts: by their words, and by the names they mention."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from memspool.providers.holographic.database import index_terms
from memspool.providers.holographic.facts import HAS_NUMPY, Facts
from memspool.providers.holographic.language import entities
from memspool.providers.holographic.settings import HolographicSettings
from memspool.text.terms import any_of, fold, query_terms, terms

Fact = dict[str, Any]

_COLUMNS = (
    "f.fact_id, f.content, f.category, f.tags, f.trust_score, f.retrieval_count, "
    "f.helpful_count, f.created_at, f.updated_at"
)
_MATCHING = (
    "FROM memspool_index CROSS JOIN facts f ON f.fact_id = memspool_index.rowid "
    "WHERE memspool_index MATCH :match"
)
_COMPARED_FOR_CONFLICT = 500
_CONFLICT_THRESHOLD = 0.3
_MOST_ASSOCIATES = 20

# How strongly a fact is about a name.
_NAMED, _MENTIONED, _INFLECTED, _ASSOCIATED = 1.0, 0.8, 0.6, 0.3


@dataclass(frozen=True)
class Lookup:
    """Searches the facts of one or two sources, within limits of trust, number and category."""

    sources: Sequence[Facts]
    """The facts to rank together. Of two that rank alike, the earlier source's is first."""
    settings: HolographicSettings
    min_trust: float
    limit: int
    category: str | None = None

    def listing(self) -> list[Fact]:
        """Return the most trusted facts."""
        found = self._first("f.trust_score DESC", self.limit)
        return sorted(found, key=lambda fact: -fact["trust_score"])[: self.limit]

    def newest(self) -> list[Fact]:
        """Return the facts that were stored or changed last, the newest first."""
        found = self._first("f.updated_at DESC, f.fact_id DESC", self.limit)
        found.sort(key=lambda fact: str(fact["updated_at"] or ""), reverse=True)
        return found[: self.limit]

    def search(self, query: str) -> list[Fact]:
        """Rank full-text matches by their rank, shared words and vector, times trust and age."""
        words = query_terms(query)
        if not words:
            return []
        found = [fact for source in self.sources for fact in self._matches(source, words)]
        best = max((fact["weight"] for fact in found), default=1)
        half_life = self.settings.temporal_decay_half_life
        rank_share, words_share = (0.4, 0.3) if HAS_NUMPY else (0.6, 0.4)
        for fact, vector_score in zip(found, self._vector_scores(query, found), strict=True):
            shared = _jaccard(set(words), _terms_of(fact))
            relevance = rank_share * fact.pop("weight") / best + words_share * shared + vector_score
            age = max(fact.pop("age") or 0, 0)
            decay = 0.5 ** (age / half_life) if half_life else 1
            fact["score"] = relevance * fact["trust_score"] * decay
        return sorted(found, key=lambda fact: -fact["score"])[: self.limit]

    def probe(self, name: str) -> list[Fact]:
        """Return the facts about a name."""
        return self._ranked(self._about(name).values())

    def reason(self, names: list[str]) -> list[Fact]:
        """Return the facts that are about all of these names."""
        each = [self._about(name) for name in names]
        common = set(each[0]).intersection(*each[1:])
        return self._ranked(min((about[i] for about in each), key=_strength) for i in common)

    def related(self, name: str) -> list[Fact]:
        """Return the facts about a name, then those about the names that appear beside it."""
        about = self._about(name)
        nearest = sorted(about.values(), key=_strength, reverse=True)[: self.limit]
        associates = {other for _, fact in nearest for other in entities(fact["content"])}
        for other in sorted(associates)[:_MOST_ASSOCIATES]:
            for fact_id, (strength, fact) in self._about(other).items():
                if strength == _NAMED:
                    about.setdefault(fact_id, (_ASSOCIATED, fact))
        return self._ranked(about.values())

    def contradictions(self) -> list[Fact]:
        """Return pairs of recent facts that share their names and little else."""
        described = []
        for fact in replace(self, limit=_COMPARED_FOR_CONFLICT).newest():
            names = {fold(name) for name in entities(fact["content"])}
            other_words = set(terms(fact["content"])) - set(terms(" ".join(names)))
            described.append((fact, names, other_words))
        pairs: list[Fact] = []
        for (a, a_names, a_words), (b, b_names, b_words) in itertools.combinations(described, 2):
            overlap = _jaccard(a_names, b_names)
            similarity = _jaccard(a_words, b_words) if overlap else 0
            if (score := overlap * (1 - similarity)) >= _CONFLICT_THRESHOLD:
                pair = {
                    "fact_a": a,
                    "fact_b": b,
                    "entity_overlap": round(overlap, 3),
                    "content_similarity": round(similarity, 3),
                    "contradiction_score": round(score, 3),
                    "shared_entities": sorted(a_names & b_names),
                }
                pairs.append(pair)
        return sorted(pairs, key=lambda pair: -pair["contradiction_score"])[: self.limit]

    def _first(self, order: str, most: int) -> list[Fact]:
        """Return the first facts of each source in this order."""
        sql, end = f"SELECT {_COLUMNS} FROM facts f WHERE TRUE", f"ORDER BY {order} LIMIT :most"
        return [fact for each in self.sources for fact in self._select(each, sql, end, most=most)]

    def _matches(self, source: Facts, words: list[str]) -> list[Fact]:
        """Return a source's best full-text matches, with weights that compare across sources.

        BM25 depends on what else is in the file. So the best match weighs as much as the number of
        the words that it has, and the others are scaled with it.
        """
        found = self._select(
            source,
            f"SELECT {_COLUMNS}, f.hrr_vector, julianday('now') - julianday(f.updated_at) AS age, "
            f"-bm25(memspool_index) AS weight {_MATCHING}",
            "ORDER BY weight DESC LIMIT :most",
            match=any_of(index_terms(source.owner, words)),
            most=3 * self.limit,
        )
        if not found:
            return []
        scale = max(len(_terms_of(found[0]).intersection(words)), 1) / found[0]["weight"]
        return [{**fact, "weight": fact["weight"] * scale} for fact in found]

    def _about(self, name: str) -> dict[int, tuple[float, Fact]]:
        """Find a name's facts by their text, as Hermes links no one-word or non-ASCII name."""
        about: dict[int, tuple[float, Fact]] = {}
        for source, spelling in itertools.product(self.sources, self._spellings(name)):
            phrase = " ".join(index_terms(source.owner, terms(spelling, keep_stop_words=True)))
            matches = self._select(source, f"SELECT {_COLUMNS} {_MATCHING}", match=f'"{phrase}"')
            for fact in matches or self._containing(source, spelling):
                strength = _mention_strength(spelling, fact["content"])
                if strength > about.get(fact["fact_id"], (0,))[0]:
                    about[fact["fact_id"]] = (strength, fact)
        return about

    def _containing(self, source: Facts, name: str) -> list[Fact]:
        """Scan for a name that the index cannot see whole, such as one with a Korean particle."""
        if name.isascii():
            return []
        sql = f"SELECT {_COLUMNS} FROM facts f WHERE instr(f.content, :name)"
        return self._select(source, sql, name=name)

    def _spellings(self, name: str) -> set[str]:
        spellings = {name.strip()}
        [shared] = (source.db for source in self.sources if not source.owner)
        for row in shared.execute("SELECT name, aliases FROM entities WHERE aliases <> ''"):
            known = {alias.strip() for alias in (row["name"], *row["aliases"].split(","))}
            if fold(name) in map(fold, known):
                spellings |= known
        return spellings - {""}

    def _ranked(self, found: Iterable[tuple[float, Fact]]) -> list[Fact]:
        best = sorted(found, key=_strength, reverse=True)[: self.limit]
        return [{**fact, "score": strength * fact["trust_score"]} for strength, fact in best]

    def _vector_scores(self, query: str, found: list[Fact]) -> list[float]:
        stored = [fact.pop("hrr_vector") for fact in found]
        if not HAS_NUMPY:
            return [0.0] * len(found)
        from memspool.providers.holographic.vectors import similarities

        return [self.settings.hrr_weight * (s + 1) / 2 for s in similarities(query, stored)]

    def _select(self, source: Facts, sql: str, end: str = "", **parameters: object) -> list[Fact]:
        """Run `sql`, which ends in a condition, narrowed by trust, category and owner."""
        sql += " AND f.trust_score >= :min_trust AND (:category IS NULL OR f.category = :category)"
        if source.owner:
            sql += " AND f.owner = :owner"
        parameters.update(min_trust=self.min_trust, category=self.category, owner=source.owner)
        return [dict(row) for row in source.db.execute(f"{sql} {end}", parameters)]


def _terms_of(fact: Fact) -> set[str]:
    return set(terms(f"{fact['content']} {fact['tags'] or ''}"))


def _mention_strength(name: str, content: str) -> float:
    if fold(name) in map(fold, entities(content)):
        return _NAMED
    whole_word = rf"(?<!\w){re.escape(fold(name))}(?!\w)"
    return _MENTIONED if re.search(whole_word, fold(content)) else _INFLECTED


def _strength(found: tuple[float, Fact]) -> tuple[float, float, int]:
    strength, fact = found
    return strength, fact["trust_score"], fact["fact_id"]


def _jaccard(a: set[str], b: set[str]) -> float:
    return len(a & b) / len(a | b) if a and b else 0.0
