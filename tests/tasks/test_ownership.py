"""The journal's record of whose disk has a local store."""

import socket

from memspool.journal.queue import workers


def test_a_store_belongs_to_its_last_claimant_who_is_absent_once_silent(bench):
    database, here = bench.context.database, socket.gethostname()
    with database.write() as tx:
        assert workers.store_owner(tx, "default", "holographic") is None
        workers.claim_store(tx, "default", "holographic", "first")
    bench.advance(60)
    with database.write() as tx:
        assert workers.store_owner(tx, "default", "holographic") == ("first", here, False)
        workers.claim_store(tx, "default", "holographic", "second")
        assert workers.store_owner(tx, "default", "holographic") == ("second", here, True)
