"""Says whose a conversation is, and names one that its file leaves without an id.

Such a name comes from how the conversation opens, so it holds when the file is renamed, grows or
has a broken line fixed. Conversations that open alike get names from more of their exchanges.
"""

import hashlib
from collections import Counter
from dataclasses import replace
from itertools import islice

from memspool.events import Origin, encode
from memspool.history.importing.matching import exchanges
from memspool.history.importing.run import Run
from memspool.history.importing.stage import Stage, StagedChat, State
from memspool.ingest.transcript import asks, ends_in_reply
from memspool.journal import Transaction
from memspool.journal.records import transcripts

SCHEMA = "CREATE TABLE names (name PRIMARY KEY, taken);"

_OPENING = 60  # messages
_SAME = 0.75  # the share of its opening that a conversation keeps through small edits


def origin_of(tx: Transaction, run: Run, stage: Stage, chat: StagedChat) -> Origin:
    """Settle a chat's user and id. Hermes records no user for a branch, or an API caller."""
    origin = chat.origin
    if not origin.user and chat.by_hermes:
        live = list(run.sessions_named(tx, origin.session_id).values())
        parent = stage.parent_of(chat)
        if known := live[0] if len(live) == 1 else parent.origin if parent else None:
            labels = {**(known.labels or {}), **(origin.labels or {})}
            origin = replace(origin, user_id=known.user_id, labels=labels or None)
    if not origin.user and run.user_id:
        origin = replace(origin, user_id=run.user_id)
    if not origin.session_id:
        origin = replace(origin, session_id=_name(tx, run.profile, stage, chat, origin.user))
    stage.set(chat.id, origin=encode(origin))
    return origin


def _name(tx: Transaction, profile: str, stage: Stage, chat: StagedChat, user: str) -> str:
    opening = list(islice(stage.messages(chat.id, State.SAID), _OPENING))
    digests = [each.digest for each in opening]
    parts = list(exchanges(opening, lambda each: each.digest))
    whole = [part for part in parts if asks(part[0].digest) and ends_in_reply([part[-1].digest])]
    marks = [
        f"{part[0].user or user} {part[0].digest} {part[-1].digest} {int(part[0].at or 0)}"
        for part in whole or parts
    ]
    own = [_hashed(marks[:length]) for length in range(1, len(marks) + 1)]
    # The name that it got when it had no reply yet, or when its first lines were broken.
    former = [_hashed([mark]) for mark in marks[1:3]]
    if first := next(iter(opening), None):
        mark = f"{first.user or user} {first.digest} {first.digest} {int(first.at or 0)}"
        former.append(_hashed([mark]))
    stored = transcripts.existing(tx, profile, own + former)
    for name in (*reversed(own), *former):
        seen = list(islice(transcripts.each(tx, profile, name), _OPENING)) if name in stored else []
        shared = (Counter(seen) & Counter(digests)).total()
        alike = seen and shared >= _SAME * min(len(seen), len(digests))
        adds_nothing = shared == len(digests) < len(seen)  # so the name is left for a longer one
        if alike and not _take(stage, name, 0 if adds_nothing else 1):
            return name
    for name in own:
        if name not in stored and not _take(stage, name):
            return name
    base = _hashed([user, *digests])
    return f"{base}-{_take(stage, f'{base}-') + 1}"


def _take(stage: Stage, name: str, claims: int = 1) -> int:
    """Claim a name, and return how many conversations of this file had claimed it before."""
    sql = (
        "INSERT INTO names VALUES (:name, :claims) "
        "ON CONFLICT (name) DO UPDATE SET taken = taken + :claims RETURNING taken - :claims"
    )
    return int(stage.space.execute(sql, {"name": name, "claims": claims}).fetchall()[0][0])


def _hashed(marks: list[str]) -> str:
    return "import-" + hashlib.blake2b("\n".join(marks).encode(), digest_size=8).hexdigest()
