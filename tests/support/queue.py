"""Steps of a worker's, for tests that take them one at a time."""

from memspool.journal.queue import batches
from memspool.journal.queue.providers import Health
from memspool.journal.search.searcher import Searcher, state_query


def next_batch(tx, lease, most_turns=1):
    """The batch at the head of a leased stream."""
    head = batches.heads(tx, lease.profile, [lease])[lease]
    return batches.at_head(tx, lease, head, most_turns, 10**6)


def first_pending(tx, lease):
    """The same for a stream that nobody need have leased."""
    job = tx.execute(batches._FIRST, stream=lease.stream_id, limit=1).first()
    return batches.at_head(tx, lease, batches.Head(job, 0, Health()), 1, 0)


def searcher_for(tx, database, asker, bounds):
    searcher = Searcher(database.id, "default", asker, bounds)
    state = tx.execute(state_query(searcher.column), **searcher.state_parameters(tx.now))
    searcher.start(state.one(), tx.now)
    return searcher
