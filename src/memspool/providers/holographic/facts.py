"""Changes facts, inside the caller's transaction. No change costs more as the store grows."""

import json
import sqlite3
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from memspool.events import Sent
from memspool.providers.holographic.language import entities
from memspool.providers.holographic.settings import HolographicSettings

HAS_NUMPY = find_spec("numpy") is not None
_FEEDBACK = {True: 0.05, False: -0.10}
_STILL_WANTED = (
    "SELECT 1 FROM memspool_sources WHERE fact_id = :id "
    "UNION ALL SELECT 1 FROM memspool_mirrors WHERE fact_id = :id"
)
_UNTRACED = (
    "an earlier version of Memspool drew facts from it, and kept no record of which; "
    "find them with `memspool tool fact_store`"
)


@dataclass(frozen=True)
class Facts:
    """The facts in the shared file or, with an `owner`, that owner's in the private file."""

    db: sqlite3.Connection
    settings: HolographicSettings
    owner: str = ""

    def id_of(self, content: str) -> int | None:
        """Return the id of the fact with exactly this text, or None."""
        return row["fact_id"] if (row := self._get(content, "content")) else None

    def add(self, content: str, category: str, tags: str = "") -> int:
        """Store a fact and return its id. The same text twice is one fact."""
        if (existing := self.id_of(content)) is not None:
            return existing
        names = entities(content)
        values: dict[str, object] = {"content": content, "category": category, "tags": tags}
        values["trust_score"] = self.settings.default_trust
        values["hrr_vector"] = self._vector(content, names)
        if self.owner:
            values["owner"] = self.owner
        sql = f"INSERT INTO facts ({', '.join(values)}) VALUES (:{', :'.join(values)})"
        fact_id: int = self.db.execute(f"{sql} RETURNING fact_id", values).fetchone()[0]
        self._link(fact_id, names)
        self._drop_bank(category)
        return fact_id

    def add_for(self, job: str, content: str, category: str, tags: str = "") -> int:
        """Store a fact, and record which job stored it so that it can be forgotten."""
        fact_id = self.add(content, category, tags)
        self.db.execute("INSERT OR IGNORE INTO memspool_sources VALUES (?, ?)", [job, fact_id])
        return fact_id

    def update(
        self,
        fact_id: int,
        *,
        content: str | None = None,
        category: str | None = None,
        tags: str | None = None,
        trust_delta: float | None = None,
    ) -> bool:
        """Change the given fields of a fact. Return False if there is no such fact."""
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
        """Delete a fact. Return False if there is no such fact."""
        if (old := self._get(fact_id)) is None:
            return False
        self._link(fact_id, [])
        for table in ("memspool_mirrors", "memspool_sources", "facts"):
            self.db.execute(f"DELETE FROM {table} WHERE fact_id = ?", [fact_id])
        self._drop_bank(old["category"])
        return True

    def feedback(self, fact_id: int, *, helpful: bool) -> dict[str, Any] | None:
        """Raise or lower a fact's trust, and return the tool's answer, or None if it is unknown."""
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
        """Store the new text of a memory file's entry, and return its id. No text deletes it."""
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

    def forget(self, writes: list[Sent]) -> dict[str, str]:
        """Delete the facts that only these writes stored. Return, by key, why any remain."""
        db, kept = self.db, {}
        for write in writes:
            job = db.execute("SELECT * FROM memspool_jobs WHERE key = ?", [write.key]).fetchone()
            if write.call == "session_end" and job and job["ref"] is None:
                kept[write.key] = _UNTRACED
                continue
            db.execute("DELETE FROM memspool_jobs WHERE key = ?", [write.key])  # it may be repeated
            sql = "DELETE FROM memspool_sources WHERE key = ? RETURNING fact_id"
            ids = [row[0] for row in db.execute(sql, [write.key]).fetchall()]
            result = (job and json.loads(job["result"])) or {}
            if write.call == "mirror":
                sql = "DELETE FROM memspool_mirrors WHERE subject = ? RETURNING fact_id"
                ids += [row[0] for row in db.execute(sql, [write.subject]).fetchall()]
            elif write.call == "write_tool" and write.ref:
                # An update that was refused put no text there, and the fact may be someone else's.
                if result.get("updated") or (write.in_doubt and not job):
                    self.remove(int(write.ref))
            elif result.get("status") == "added":
                ids.append(result["fact_id"])
            for fact_id in ids:
                if not db.execute(_STILL_WANTED, {"id": fact_id}).fetchone():
                    self.remove(fact_id)
        if not self.owner:
            db.execute(
                "DELETE FROM entities WHERE COALESCE(aliases, '') = '' "
                "AND NOT EXISTS (SELECT 1 FROM fact_entities WHERE entity_id = entities.entity_id)"
            )
        return kept

    def _get(self, value: int | str, column: str = "fact_id") -> sqlite3.Row | None:
        """Fetch a fact by a unique column. Another owner's fact counts as not there."""
        sql = f"SELECT fact_id, category, trust_score, helpful_count FROM facts WHERE {column} = :v"
        if self.owner:
            sql += " AND owner = :owner"
        row: sqlite3.Row | None = self.db.execute(sql, {"v": value, "owner": self.owner}).fetchone()
        return row

    def _vector(self, content: str, names: list[str]) -> bytes | None:
        if not HAS_NUMPY:
            return None
        from memspool.providers.holographic.vectors import encode_fact

        return encode_fact(content, names, self.settings.hrr_dim)

    def _link(self, fact_id: int, names: list[str]) -> None:
        if self.owner:  # only Hermes reads these links, and it never opens the private file
            return
        self.db.execute("DELETE FROM fact_entities WHERE fact_id = ?", [fact_id])
        for name in names:
            known = "SELECT entity_id FROM entities WHERE name = ? COLLATE NOCASE LIMIT 1"
            new = "INSERT INTO entities (name) VALUES (?) RETURNING entity_id"
            row = self.db.execute(known, [name]).fetchone()
            row = row or self.db.execute(new, [name]).fetchone()
            self.db.execute("INSERT OR IGNORE INTO fact_entities VALUES (?, ?)", [fact_id, row[0]])

    def _drop_bank(self, category: str | None) -> None:
        # A bank bundles a whole category, and rebuilding it is what makes Hermes's add slow with
        # size. Hermes does without a missing bank, and rebuilds it at its own next add.
        if not self.owner:
            self.db.execute("DELETE FROM memory_banks WHERE bank_name = ?", [f"cat:{category}"])


def _trust(value: float) -> float:
    return round(min(max(value, 0.0), 1.0), 10)
