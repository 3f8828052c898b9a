"""Changes to facts, inside the caller's transaction. None costs more as the store grows."""

import sqlite3
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from memspool.providers.holographic.language import entities
from memspool.providers.holographic.settings import HolographicSettings

HAS_NUMPY = find_spec("numpy") is not None
_FEEDBACK = {True: 0.05, False: -0.10}


@dataclass(frozen=True)
class Facts:
    """The facts in the shared file."""

    db: sqlite3.Connection
    settings: HolographicSettings

    def id_of(self, content: str) -> int | None:
        row = self.db.execute("SELECT fact_id FROM facts WHERE content = ?", [content]).fetchone()
        return row[0] if row else None

    def add(self, content: str, category: str, tags: str = "") -> int:
        """The same text twice is one fact."""
        if (existing := self.id_of(content)) is not None:
            return existing
        names = entities(content)
        vector = self._vector(content, names)
        fact_id = self._insert(content, category, tags, self.settings.default_trust, vector)
        self._link(fact_id, names)
        self._drop_bank(category)
        return fact_id

    def add_for(self, job: str, content: str, category: str, tags: str = "") -> int:
        fact_id = self.add(content, category, tags)
        self.db.execute("INSERT OR IGNORE INTO memspool_sources VALUES (?, ?)", [job, fact_id])
        return fact_id

    def is_wanted(self, fact_id: int) -> bool:
        """Whether a job that stored it, or an entry that it mirrors, is still on record."""
        return any(
            self.db.execute(f"SELECT 1 FROM {table} WHERE fact_id = ?", [fact_id]).fetchone()
            for table in ("memspool_sources", "memspool_mirrors")
        )

    def update(
        self,
        fact_id: int,
        *,
        content: str | None = None,
        category: str | None = None,
        tags: str | None = None,
        trust_delta: float | None = None,
    ) -> bool:
        if (old := self._get(fact_id)) is None:
            return False
        self.db.execute(
            "UPDATE facts SET category = COALESCE(?, category), tags = COALESCE(?, tags), "
            "trust_score = ?, updated_at = CURRENT_TIMESTAMP WHERE fact_id = ?",
            [category, tags, _trust(old["trust_score"] + (trust_delta or 0)), fact_id],
        )
        if content is not None:
            names = entities(content)
            self.db.execute(
                "UPDATE facts SET content = ?, hrr_vector = ? WHERE fact_id = ?",
                [content, self._vector(content, names), fact_id],
            )
            self._link(fact_id, names)
        self._drop_bank(old["category"])
        self._drop_bank(category)
        return True

    def remove(self, fact_id: int) -> bool:
        if (old := self._get(fact_id)) is None:
            return False
        self._link(fact_id, [])
        for table in ("memspool_mirrors", "memspool_sources", "facts"):
            self.db.execute(f"DELETE FROM {table} WHERE fact_id = ?", [fact_id])
        self._drop_bank(old["category"])
        return True

    def feedback(self, fact_id: int, *, helpful: bool) -> dict[str, Any] | None:
        if (old := self._get(fact_id)) is None:
            return None
        trust = _trust(old["trust_score"] + _FEEDBACK[helpful])
        count = old["helpful_count"] + helpful
        self.db.execute(
            "UPDATE facts SET trust_score = ?, helpful_count = ?, updated_at = CURRENT_TIMESTAMP "
            "WHERE fact_id = ?",
            [trust, count, fact_id],
        )
        return {
            "fact_id": fact_id,
            "old_trust": old["trust_score"],
            "new_trust": trust,
            "helpful_count": count,
        }

    def mirror(self, subject: str, previous: str, text: str, category: str) -> int | None:
        """Make one entry of a memory file read `text`, or with no text, go. Returns its fact."""
        row = self.db.execute(
            "DELETE FROM memspool_mirrors WHERE subject = ? RETURNING fact_id", [subject]
        ).fetchone()
        old_id = row[0] if row else self.id_of(previous)
        new_id = self.add(text, category) if text else None
        if new_id is not None:
            self.db.execute("INSERT INTO memspool_mirrors VALUES (?, ?)", [subject, new_id])
        in_use = self.db.execute("SELECT 1 FROM memspool_mirrors WHERE fact_id = ?", [old_id])
        if in_use.fetchone() is None and old_id is not None:
            self.remove(old_id)
        return new_id

    def drop_unused_names(self) -> None:
        self.db.execute(
            "DELETE FROM entities WHERE COALESCE(aliases, '') = '' "
            "AND NOT EXISTS (SELECT 1 FROM fact_entities WHERE entity_id = entities.entity_id)"
        )

    def _insert(self, *values: object) -> int:
        fact_id: int = self.db.execute(
            "INSERT INTO facts (content, category, tags, trust_score, hrr_vector) "
            "VALUES (?, ?, ?, ?, ?) RETURNING fact_id",
            values,
        ).fetchone()[0]
        return fact_id

    def _get(self, fact_id: int) -> sqlite3.Row | None:
        sql = "SELECT category, trust_score, helpful_count FROM facts WHERE fact_id = ?"
        row: sqlite3.Row | None = self.db.execute(sql, [fact_id]).fetchone()
        return row

    def _vector(self, content: str, names: list[str]) -> bytes | None:
        if not HAS_NUMPY:
            return None
        from memspool.providers.holographic.vectors import encode_fact

        return encode_fact(content, names, self.settings.hrr_dim)

    def _link(self, fact_id: int, names: list[str]) -> None:
        self.db.execute("DELETE FROM fact_entities WHERE fact_id = ?", [fact_id])
        for name in names:
            known = "SELECT entity_id FROM entities WHERE name = ? COLLATE NOCASE LIMIT 1"
            new = "INSERT INTO entities (name) VALUES (?) RETURNING entity_id"
            row = (
                self.db.execute(known, [name]).fetchone() or self.db.execute(new, [name]).fetchone()
            )
            self.db.execute("INSERT OR IGNORE INTO fact_entities VALUES (?, ?)", [fact_id, row[0]])

    def _drop_bank(self, category: str | None) -> None:
        # A bank bundles a whole category, and rebuilding it is what makes Hermes's add slow with
        # size. Hermes does without a missing bank, and rebuilds it at its own next add.
        self.db.execute("DELETE FROM memory_banks WHERE bank_name = ?", [f"cat:{category}"])


@dataclass(frozen=True)
class PrivateFacts(Facts):
    """One owner's facts in the private file. Another owner's fact counts as not there."""

    owner: str

    def id_of(self, content: str) -> int | None:
        sql = "SELECT fact_id FROM facts WHERE owner = ? AND content = ?"
        row = self.db.execute(sql, [self.owner, content]).fetchone()
        return row[0] if row else None

    def drop_unused_names(self) -> None:
        """Do nothing, as only the shared file has Hermes's table of names."""

    def _insert(self, *values: object) -> int:
        fact_id: int = self.db.execute(
            "INSERT INTO facts (owner, content, category, tags, trust_score, hrr_vector) "
            "VALUES (?, ?, ?, ?, ?, ?) RETURNING fact_id",
            [self.owner, *values],
        ).fetchone()[0]
        return fact_id

    def _get(self, fact_id: int) -> sqlite3.Row | None:
        sql = "SELECT 1 FROM facts WHERE fact_id = ? AND owner = ?"
        owned = self.db.execute(sql, [fact_id, self.owner]).fetchone()
        return super()._get(fact_id) if owned else None

    def _link(self, fact_id: int, names: list[str]) -> None:
        """Do nothing, as only Hermes reads the links between facts and names."""

    def _drop_bank(self, category: str | None) -> None:
        """Do nothing, as only Hermes builds banks."""


def _trust(value: float) -> float:
    return round(min(max(value, 0.0), 1.0), 10)
