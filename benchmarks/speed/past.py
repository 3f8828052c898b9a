"""Fills a journal with delivered history, many turns to a transaction."""

import random
import uuid
from contextlib import closing
from itertools import islice

import corpus
from sqlalchemy import insert, select, update

from memspool.events import Message, Origin, SessionEnd, Turn
from memspool.ingest.runtime import Runtime
from memspool.journal.records.sessions import SessionWriter
from memspool.journal.schema import JOBS, PASSAGES, STREAMS, VECTORS
from memspool.journal.search import passages

_TURNS_PER_SESSION = 50


def fill(home, turns, chars=2000, user_id=None):
    source = corpus.turns(turns, seed=turns, chars=chars)
    with closing(Runtime(home.path)) as runtime:
        while some := list(islice(source, _TURNS_PER_SESSION)):
            with runtime.appending() as appender:
                origin = Origin(session_id=uuid.uuid4().hex, user_id=user_id)
                session = SessionWriter(appender, origin, runtime.profile.settings)
                for _, user, assistant in some:
                    turn = Turn((Message("user", user), Message("assistant", assistant)))
                    session.add_turn(turn, passages.of_turn(turn, None), None)
                session.end(SessionEnd())
        with runtime.database.write() as tx:
            tx.execute(update(JOBS).filter_by(state="pending").values(state="delivered"))
            tx.execute(update(STREAMS), due_at=None, head_kind=None)


def add_random_vectors(home, model_key, dimensions=384):
    """Stand in for the model's vectors, which take long to make and are searched no faster."""
    rng = random.Random(1)
    with closing(Runtime(home.path)) as runtime, runtime.database.write() as tx:
        leads = tx.execute(select(PASSAGES.c.id).where(PASSAGES.c.lead)).scalars().all()
        common = {"profile": runtime.profile.name, "model": model_key}
        rows = [{"passage_id": each, "vector": rng.randbytes(dimensions)} for each in leads]
        tx.execute_many(insert(VECTORS).values(common), rows)
