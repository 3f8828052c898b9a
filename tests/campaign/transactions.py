"""An agent's long transactions, in which it writes turns with `connection=`."""

import sys
import time
from contextlib import closing

import psycopg

from memspool.errors import JournalBusy, JournalUnreachable

_TURNS = 3


def write_in_one(url, session, new_word, seconds, before_commit):
    """Spread some turns over so many seconds. Return whether the server stayed in reach.

    It then calls `before_commit` with their words and commits, or rolls back if that is None.
    """
    words = []
    try:
        with closing(psycopg.connect(url, prepare_threshold=None)) as connection:
            for _ in range(_TURNS):
                words += (turn := [new_word(), new_word()])
                session.sync_turn(*turn, connection=connection)
                time.sleep(seconds / _TURNS)
            if before_commit:
                before_commit(words)
                connection.commit()
            else:
                connection.rollback()
    except (psycopg.OperationalError, JournalBusy, JournalUnreachable) as error:
        print(f"Another fault has ended a transaction: {error}", file=sys.stderr)
        return False
    return True
