"""A journal that stays locked just when a provider has taken a write."""

from memspool.errors import JournalBusy


def test_the_delivery_is_recorded_later_and_not_sent_again(bench, mem0, monkeypatch):
    bench.client.session("s").sync_turn("Likes figs", "Noted")
    (stream,) = bench.due()
    write, refusals = bench.context.database.write, [JournalBusy("it stayed locked")]

    def locked_once(**options):
        if mem0.texts() and refusals:
            raise refusals.pop()
        return write(**options)

    monkeypatch.setattr(bench.context.database, "write", locked_once)
    assert bench.run(stream).delivered == 1
    assert (refusals, bench.attempts(), mem0.texts()) == ([], ["delivered"], ["Likes figs"])
