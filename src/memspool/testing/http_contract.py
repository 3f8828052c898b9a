"""Tests what an adapter must do when its server or the network misbehaves."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import pytest

from memspool.events import Origin, ToolUse
from memspool.journal.queue import providers
from memspool.journal.schema import ATTEMPTS
from memspool.providers.contract import Guarantee
from memspool.providers.outcomes import Misconfigured, ProviderError, Unavailable
from memspool.results import Status
from memspool.testing.bench import Bench
from memspool.testing.contract import open_bench
from memspool.testing.rig import HttpRig
from memspool.testing.server import Fault, Proxy, Reply, Request

_ROUNDS = 300
_FAULTS_A_ROUTE = 3
_ORIGIN = Origin(session_id="s")
_RETRY_AFTER = 100
_LARGEST_BODY = 4000
_PAGE = Reply(200, b"<html>Sign in to this network</html>", {"Content-Type": "text/html"})
_GARBLES: dict[str, Callable[[bytes], bytes]] = {
    "empty": lambda body: b"",
    "cut": lambda body: body[: len(body) // 2],
    "hollow": lambda body: b"{}",
    "reshaped": lambda body: b"[7]" if body.startswith(b"{") else b"7",
    "blank": lambda body: json.dumps(_blank(json.loads(body))).encode(),
}


class Trial:
    """An adapter behind the proxy, and the steps that the HTTP tests share."""

    def __init__(self, rig: HttpRig, proxy: Proxy, bench: Bench) -> None:
        self.rig, self.proxy, self.bench = rig, proxy, bench
        self.session = bench.client.session("s")
        self.once = bench.context.provider(rig.provider).guarantee is not Guarantee.AT_LEAST_ONCE

    def say(self, *texts: str) -> None:
        """Sync a turn for each text and end the session, as some stores show turns only then."""
        for text in texts:
            self.session.sync_turn(text, "Noted")
        self.session.end()

    def deliver(self, dead: int = 0) -> list[str]:
        """Deliver everything, and return what the store then holds."""
        assert self.bench.drain(_ROUNDS), self.bench.client.status()["last_error"]
        status = self.bench.client.status()
        assert status["dead"] == dead, status["last_error"]
        return self.rig.stored()

    def stall(self, pending: int) -> Status:
        """Try to deliver for a while, expect no progress, and return the status."""
        for _ in range(2):
            self.bench.advance(61)
            self.bench.sweep()
        status = self.bench.client.status()
        assert (status["healthy"], status["dead"]) == (False, 0)
        assert (status["pending"] or 0) >= pending
        assert status["last_error"]
        return status

    @contextmanager
    def meeting(self, fault: Fault) -> Iterator[None]:
        """Apply the fault to every request inside the block."""
        before, self.proxy.fault = len(self.proxy.requests), fault
        yield
        self.proxy.fault = None
        assert len(self.proxy.requests) > before, "no request came to the proxy's address"

    def once_each(self, fault: Fault) -> Fault:
        """Limit a fault to the first try of each request: a write, a poll or a read-back."""
        seen: set[tuple[str, str, bytes]] = set()
        routes = Counter[tuple[str, str]]()

        def first_time(request: Request) -> Reply | None:
            whole, route = (request.method, request.target, request.content), route_of(request)
            if whole in seen or routes[route] == _FAULTS_A_ROUTE:  # a resend may differ each time
                return self.proxy.forward(request)
            seen.add(whole)
            routes[route] += 1
            return fault(request)

        return first_time

    def every_kind_of_write(self, fault: Fault, *, may_double: bool) -> None:
        """Make each kind of write under the fault, and expect the same result as without it."""
        exact = self.once or not may_double

        def delivered() -> list[str]:
            with self.meeting(self.once_each(fault)):
                return self.deliver() if exact else list(dict.fromkeys(self.deliver()))

        kept = ["I prefer tabs", "We decided on Rust", "Tea, no sugar"]
        self.say(*kept[:2])
        assert delivered() == kept[:2]
        self.session.call_tool(*self.rig.add(kept[2]))
        self.session.mirror("add", "user", "Editor is nano")
        assert delivered() == [*kept, "Editor is nano"]
        self.session.mirror("replace", "user", "Editor is helix", "nano")
        replaced = delivered()
        assert "Editor is helix" in replaced[-1]
        self.session.mirror("remove", "user", old_text="helix")
        removed = delivered()
        if not self.rig.deletes:
            assert (len(replaced), len(removed)) == (5, 6)
        elif exact:
            assert (replaced, removed) == ([*kept, "Editor is helix"], kept)

    def check(self) -> None:
        """Run the adapter's connection check."""
        with self.bench.context.adapter(self.rig.provider) as adapter:
            adapter.check(_ORIGIN)

    def search(self, text: str) -> str | None:
        """Return what the search tool finds, or None if it reports a failure."""
        with self.bench.context.adapter(self.rig.provider) as adapter:
            try:
                answer = adapter.read_tool(ToolUse(*self.rig.search(text)), _ORIGIN)
            except Unavailable:
                return None
        return None if "error" in answer else str(answer)

    def recall(self, text: str) -> str | None:
        """Return what the adapter recalls, or None if it reports a failure."""
        with self.bench.context.adapter(self.rig.provider) as adapter:
            try:
                return str(adapter.recall(text, _ORIGIN))
            except Unavailable:
                return None


def route_of(request: Request) -> tuple[str, str]:
    """Return the method, and the path without the segments that look like ids."""
    named = (part for part in request.path.split("/") if sum(map(str.isdigit, part)) < 2)
    return request.method, "/".join(named)


class HttpContract:
    """The tests for HTTP faults. Subclass it as `Test...`, with an `HttpRig` as fixture `rig`."""

    @pytest.fixture
    def unreachable(
        self, rig: HttpRig, tmp_path: Path, caplog: pytest.LogCaptureFixture
    ) -> Iterator[Trial]:
        """Yield a trial whose proxy refuses connections until it is started."""
        with closing(Proxy(rig.url)) as proxy:
            configure = partial(rig.configure_at, url=proxy.url)
            bench = open_bench(tmp_path / "http-home", rig.provider, configure, batch_turns=3)
            with closing(bench):
                yield Trial(rig, proxy, bench)
        logged = [record.getMessage() for record in caplog.get_records("call")]
        assert not [line for line in logged if "adapter failed" in line or rig.key in line]

    @pytest.fixture
    def trial(self, unreachable: Trial) -> Trial:
        unreachable.proxy.start()
        return unreachable

    def test_an_outage_shows_and_loses_nothing(self, unreachable: Trial) -> None:
        trial = unreachable
        trial.say("The first thing", "The second thing")
        trial.stall(pending=3)
        trial.proxy.start()
        for fault in (lambda _: Reply(503), lambda _: Reply(502, b"Bad Gateway"), lambda _: None):
            with trial.meeting(fault):
                trial.stall(pending=3)
                assert trial.recall("What was the first thing?") is None
        assert trial.deliver() == ["The first thing", "The second thing"]

    def test_a_429_is_waited_out(self, trial: Trial) -> None:
        bench, refused = trial.bench, []

        def too_many(request: Request) -> Reply:
            refused.append((len(trial.proxy.requests), bench.now()))
            return Reply(429, {"detail": "Slow down"}, {"Retry-After": _RETRY_AFTER})

        trial.say("I prefer tabs")
        trial.session.mirror("add", "user", "Likes figs")
        with trial.meeting(trial.once_each(too_many)):
            while not bench.drain(rounds=1):
                assert len(refused) < 100
                if refused and bench.now() - refused[-1][1] < _RETRY_AFTER:
                    with bench.context.database.write(durable=False) as tx:
                        providers.retry_now(tx, bench.context.name)  # as a flush does
                    bench.sweep()
                    assert len(trial.proxy.requests) == refused[-1][0], "it did not wait"
                    bench.advance(_RETRY_AFTER)
        assert sorted(trial.deliver()) == ["I prefer tabs", "Likes figs"]

    def test_a_401_holds_the_work_and_keeps_the_key_secret(self, trial: Trial) -> None:
        key = trial.rig.key
        trial.say("I prefer tabs")
        with trial.meeting(lambda _: Reply(401, {"detail": f"No such key: {key}"})):
            status = trial.stall(pending=2)
            assert any("held" in problem["cause"] for problem in status["problems"])
            with pytest.raises(Misconfigured):
                trial.check()
        assert any(request.carries(key) for request in trial.proxy.requests)
        with trial.bench.context.database.read() as tx:
            assert key not in f"{status} {list(map(tuple, tx.execute(ATTEMPTS.select())))}"
        assert trial.deliver() == ["I prefer tabs"]

    def test_a_rejected_turn_takes_no_other_along(self, trial: Trial) -> None:
        def strict(request: Request) -> Reply:
            if request.carries("Hemlock"):
                return Reply(422, {"detail": "Hemlock is not allowed"})
            return trial.proxy.forward(request)

        trial.say("The one before", "Hemlock", "The one after")
        with trial.meeting(strict):
            assert trial.deliver(dead=1) == ["The one before", "The one after"]
        assert "Hemlock" not in json.dumps(trial.bench.client.status())

    def test_a_lost_reply_loses_and_doubles_nothing(self, trial: Trial) -> None:
        def lose(request: Request) -> None:
            trial.proxy.forward(request)

        trial.every_kind_of_write(lose, may_double=True)

    def test_a_page_in_the_servers_place_is_no_answer(self, trial: Trial) -> None:
        trial.every_kind_of_write(lambda _: _PAGE, may_double=False)

    @pytest.mark.parametrize("how", ["hollow", "reshaped", "blank"])
    def test_a_malformed_reply_loses_and_doubles_nothing(self, trial: Trial, how: str) -> None:
        trial.every_kind_of_write(partial(_garbled, trial, how), may_double=True)

    def test_an_empty_reply_confirms_no_write(self, trial: Trial) -> None:
        """Check only the routes on which the server's own reply is not empty."""
        confirming: set[tuple[str, str]] = set()

        def empty(body: bytes, request: Request) -> Reply:
            if request.carries("Quince") and route_of(request) in confirming:
                return Reply(200, body)
            reply = trial.proxy.forward(request)
            if reply.body.strip() not in (b"", b"{}", b"[]", b"null"):
                confirming.add(route_of(request))
            return reply

        expected = []
        for number, body in enumerate([b"", b"", b"{}"]):  # the first round learns the routes
            expected += [f"Quince turn {number}", f"Quince entry {number}"]
            trial.say(expected[-2])
            trial.session.mirror("add", "memory", expected[-1])
            fault = partial(empty, body)
            with trial.meeting(trial.once_each(fault)):
                assert sorted(trial.deliver()) == sorted(expected)

    def test_a_malformed_read_is_an_error_and_never_nothing_found(self, trial: Trial) -> None:
        question = "What is the cat called?"
        trial.session.call_tool(*trial.rig.add("The cat is called Miso"))
        trial.deliver()
        for how in _GARBLES:
            with trial.meeting(partial(_garbled, trial, how)):
                for found in (trial.search(question), trial.recall(question)):
                    assert found is None or "Miso" in found, how
        assert "Miso" in f"{trial.search(question)}"
        assert "Miso" in f"{trial.recall(question)}"

    def test_text_over_the_servers_limit_arrives_whole_and_in_order(self, trial: Trial) -> None:
        def limited(request: Request) -> Reply | None:
            if len(request.content) > _LARGEST_BODY:
                return Reply(413, b"Request Entity Too Large")
            reply = trial.proxy.forward(request)
            if unlost and request.carries(unlost[0]):  # the reply to a late part goes missing
                del unlost[0]
                return None
            return reply

        turn, entry = (" ".join(f"{w} {n} is here." for n in range(350)) for w in ("Pear", "Plum"))
        unlost = ["Pear 300", "Plum 300"] if trial.once else []
        with trial.meeting(limited):
            trial.say("A short one", turn)
            trial.deliver()
            trial.session.mirror("add", "memory", entry)
            assert " ".join(trial.deliver()).split() == f"A short one {turn} {entry}".split()

    def test_nothing_is_missed_beyond_the_first_page(self, trial: Trial) -> None:
        def lose(request: Request) -> Reply | None:
            reply = trial.proxy.forward(request)
            return None if trial.once else reply

        rig, session = trial.rig, trial.session
        turns = [f"Jar {n} is on the shelf" for n in range(rig.page_size + 2)]
        entries = [f"Tin {n} is on the shelf" for n in range(rig.page_size + 2)]
        for part, fault in ((slice(-1), trial.proxy.forward), (slice(-1, None), lose)):
            trial.say(*turns[part])
            for entry in entries[part]:
                session.mirror("add", "memory", entry)
            with trial.meeting(trial.once_each(fault)):
                stored = trial.deliver()
        assert sorted(stored) == sorted(turns + entries)
        if rig.deletes:
            for entry in (entries.pop(0), entries.pop()):
                session.mirror("remove", "memory", old_text=entry)
            assert sorted(trial.deliver()) == sorted(turns + entries)
        trial.bench.serve(deliveries=False)
        if (listed := rig.listed(session.call_tool)) is not None:
            assert sorted(listed) == sorted(rig.stored())

    def test_a_redirect_takes_nothing_to_another_host(self, trial: Trial) -> None:
        def moved(status: int, request: Request) -> Reply:
            host = elsewhere.url.replace("127.0.0.1", "localhost")
            return Reply(status, headers={"Location": host + request.target})

        trial.say("I prefer tabs")
        with Proxy("") as elsewhere:
            elsewhere.fault = lambda _: Reply(503)
            for status in (302, 307):
                with trial.meeting(partial(moved, status)):
                    trial.stall(pending=2)
                    with pytest.raises(ProviderError):
                        trial.check()
        assert elsewhere.requests == []
        assert trial.deliver() == ["I prefer tabs"]


def _garbled(trial: Trial, how: str, request: Request) -> Reply:
    """Let the server do the work, and corrupt its successful reply."""
    reply = trial.proxy.forward(request)
    if reply.status < 300 and reply.body and "json" in reply.headers.get("Content-Type", ""):
        reply.body = _GARBLES[how](reply.body)
    return reply


def _blank(value: object) -> object:
    """Return the same shape, with null for every value."""
    if isinstance(value, dict):
        return {name: _blank(item) for name, item in value.items()}
    return [_blank(item) for item in value] if isinstance(value, list) else None
