"""Fills a journal with delivered history, many turns to a transaction."""

import uuid
from contextlib import closing
from itertools import islice

import corpus
from sqlalchemy import update

from memspool.events import Message, Origin, SessionEnd, Turn
from memspool.ingest.runtime import Runtime
from memspool.journal.records.sessions import SessionWriter
from memspool.journal.schema import JOBS, STREAMS
from memspool.journal.search import passages

_TURNS_PER_SESSION = 50


def fill(home, turns, chars=2000):
    source = corpus.turns(turns, seed=turns, chars=chars)
    with closing(Runtime(home.path)) as runtime:
        while some := list(islice(source, _TURNS_PER_SESSION)):
            with runtime.appending() as appender:
                origin = Origin(session_id=uuid.uuid4().hex)
                session = SessionWriter(appender, origin, runtime.profile.settings)
                for _, user, assistant in some:
                    turn = Turn((Message("user", user), Message("assistant", assistant)))
                    session.add_turn(turn, passages.of_turn(turn, None), None)
                session.end(SessionEnd())
        with runtime.database.write() as tx:
            tx.execute(update(JOBS).filter_by(state="pending").values(state="delivered"))
            tx.execute(update(STREAMS), due_at=None, head_kind=None)
