"""Takes back the facts that jobs have stored."""

import json

from memspool.events import Sent
from memspool.providers.holographic.facts import Facts

_UNTRACED = (
    "an earlier version of Memspool drew facts from it, and kept no record of which; "
    "find them with `memspool tool fact_store`"
)


def forget(facts: Facts, writes: list[Sent]) -> dict[str, str]:
    """A fact that another job or entry has also stored stays."""
    db, kept = facts.db, {}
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
                facts.remove(int(write.ref))
        elif result.get("status") == "added":
            ids.append(result["fact_id"])
        for fact_id in ids:
            if not facts.is_wanted(fact_id):
                facts.remove(fact_id)
    facts.drop_unused_names()
    return kept
