import json
import threading
import time

import pytest

from memspool.events import Origin
from memspool.providers.honcho.settings import locked
from support.server import LOSE_REQUEST


def is_renewal(request):
    return request.path == "/oauth/token"


def say(bench, text="Hello"):
    bench.client.session(text).sync_turn(text, "Hi")


def block(home):
    return json.loads((home.path / "honcho.json").read_text())["hosts"]["hermes"]


def test_a_token_near_its_end_is_renewed_and_the_file_rewritten(start, honcho, home):
    bench = start(**honcho.signed_in(time.time() + 100))
    say(bench)
    assert bench.drain()
    assert (honcho.spent_tokens, bench.attempts()) == (["hch-rt-0"], ["delivered"])
    saved = block(home)
    assert (saved["apiKey"], saved["peerName"]) == ("hch-at-1", "owner")
    assert (saved["oauth"]["refreshToken"], saved["oauth"]["scope"]) == ("hch-rt-1", "write")
    assert saved["oauth"]["expiresAt"] > time.time() + 3000


def test_workers_and_hermes_spend_a_token_once_between_them(start, honcho, home):
    stock = pytest.importorskip("plugins.memory.honcho.oauth", reason="needs hermes-agent 0.19.0")
    grant, path, tokens = honcho.signed_in(0), home.path / "honcho.json", []
    sites = [start(**grant).context for _ in range(3)]

    def recall(site):
        with site.adapter("honcho") as adapter:
            tokens.append(adapter.recall("Anything new?", Origin(session_id="s")) or "served")

    threads = [threading.Thread(target=recall, args=[site]) for site in sites * 2]
    threads.append(
        threading.Thread(target=lambda: tokens.append(stock.ensure_fresh_token(path, "hermes")[0]))
    )
    with locked(path):
        for thread in threads:
            thread.start()
        threads[-1].join(0.2)
        assert honcho.requests == []
    for thread in threads:
        thread.join()
    assert sorted(tokens) == ["hch-at-1", *["served"] * 6]
    assert honcho.spent_tokens == ["hch-rt-0"]


def test_a_token_refused_before_its_date_is_renewed_but_not_again_and_again(start, honcho):
    bench = start(**honcho.signed_in(time.time() + 3000))
    honcho.key = "withdrawn"
    say(bench)
    assert bench.drain()
    honcho.fault = lambda request: None if is_renewal(request) else 401
    say(bench, "Again")
    assert not bench.drain(rounds=12)
    assert len(honcho.spent_tokens) <= 2  # an hour may begin meanwhile
    assert "401" in bench.client.status()["last_error"]


@pytest.mark.parametrize(("left", "attempts"), [(100, []), (-1, ["unavailable"])])
def test_an_outage_of_the_sign_in_service_loses_nothing(start, honcho, left, attempts):
    bench = start(**honcho.signed_in(time.time() + left))
    honcho.fault = lambda request: 503 if is_renewal(request) else None
    say(bench)
    bench.sweep()
    honcho.fault = lambda request: None
    assert bench.drain()
    assert bench.attempts() == [*attempts, "delivered"]


def test_a_dropped_renewal_is_tried_again_at_once(start, honcho):
    bench = start(**honcho.signed_in(0))
    honcho.fail(LOSE_REQUEST, when=is_renewal)
    say(bench)
    assert bench.drain()
    assert bench.attempts() == ["delivered"]


def test_a_revoked_sign_in_holds_the_work_until_there_is_a_new_one(start, honcho, home):
    bench = start(**honcho.signed_in(0))
    honcho.refresh_token = "hch-rt-elsewhere"
    say(bench)
    assert not bench.drain(rounds=6)
    assert "sign in again" in bench.client.status()["last_error"]
    assert honcho.spent_tokens == ["hch-rt-0"]
    assert "hch-rt" not in str(home.sql("SELECT * FROM attempts"))
    honcho.refresh_token = "hch-rt-new"
    start(**honcho.signed_in(0))
    assert bench.drain()


def test_no_token_is_spent_that_could_not_be_saved(start, honcho, home):
    bench = start(**honcho.signed_in(0))
    (home.path / "honcho.json.lock").mkdir()
    say(bench)
    bench.sweep()
    assert "honcho.json.lock cannot be written" in bench.client.status()["last_error"]
    assert honcho.requests == []


def test_the_check_spends_no_token(start, honcho):
    bench = start(**honcho.signed_in(0))
    honcho.key = "expired"
    with bench.context.adapter("honcho") as adapter:
        adapter.check(Origin(session_id="s"))
    assert (len(honcho.requests), honcho.spent_tokens) == (1, [])
