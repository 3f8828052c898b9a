"""An adapter behind the proxy, and the steps that the HTTP cases share."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from memspool.events import Origin, ToolUse
from memspool.providers.contract import Guarantee
from memspool.providers.outcomes import Unavailable
from memspool.testing.bench import Bench
from memspool.testing.proxy import Fault, Proxy
from memspool.testing.rig import HttpRig
from memspool.testing.server import Reply, Request

_ROUNDS = 300
_FAULTS_A_ROUTE = 3
_ORIGIN = Origin(session_id="s")


class Trial:
    def __init__(self, rig: HttpRig, proxy: Proxy, bench: Bench) -> None:
        self.rig, self.proxy, self.bench = rig, proxy, bench
        self.session = bench.client.session("s")
        self.once = bench.context.provider(rig.provider).guarantee is not Guarantee.AT_LEAST_ONCE

    def say(self, *texts: str) -> None:
        """The end follows, as some stores show a turn only then."""
        for text in texts:
            self.session.sync_turn(text, "Noted")
        self.session.end()

    def deliver(self, dead: int = 0) -> list[str]:
        """Returns what the store then holds."""
        assert self.bench.drain(_ROUNDS), self.bench.client.status()["last_error"]
        status = self.bench.client.status()
        assert status["dead"] == dead, status["last_error"]
        return self.rig.stored()

    def stall(self, pending: int) -> dict[str, Any]:
        """Try for a while, and expect no progress. Returns the status."""
        for _ in range(2):
            self.bench.advance(61)
            self.bench.sweep()
        status = self.bench.client.status()
        assert (status["healthy"], status["dead"]) == (False, 0)
        assert status["pending"] >= pending
        assert status["last_error"]
        return status

    @contextmanager
    def meeting(self, fault: Fault) -> Iterator[None]:
        """Meanwhile every request meets the fault."""
        before, self.proxy.fault = len(self.proxy.requests), fault
        yield
        self.proxy.fault = None
        assert len(self.proxy.requests) > before, "no request came to the proxy's address"

    def once_each(self, fault: Fault) -> Fault:
        """A request meets the fault the first time it is made: a write, a poll or a read-back."""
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
        """Each request of each meets the fault, and the store ends as if none had."""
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
        with self.bench.context.adapter(self.rig.provider) as adapter:
            adapter.check(_ORIGIN)

    def search(self, text: str) -> str | None:
        """What the search tool finds. None if it reports a failure."""
        with self.bench.context.adapter(self.rig.provider) as adapter:
            try:
                answer = adapter.read_tool(ToolUse(*self.rig.search(text)), _ORIGIN)
            except Unavailable:
                return None
        return None if "error" in answer else str(answer)

    def recall(self, text: str) -> str | None:
        """None if it reports a failure."""
        with self.bench.context.adapter(self.rig.provider) as adapter:
            try:
                return str(adapter.recall(text, _ORIGIN))
            except Unavailable:
                return None


def route_of(request: Request) -> tuple[str, str]:
    """The method, and the path without the segments that look like ids."""
    named = (part for part in request.path.split("/") if sum(map(str.isdigit, part)) < 2)
    return request.method, "/".join(named)
