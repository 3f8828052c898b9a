"""Each HTTP case, and the two-user case, fails for an adapter with a flaw that it should find."""

import inspect
from dataclasses import replace
from functools import partialmethod

import httpx
import pytest

from memspool.config.settings import BUILT_IN_PROVIDERS
from memspool.providers import Rejected, Unavailable, Unknown, http
from memspool.providers.holographic import adapter as holographic
from memspool.providers.holographic.facts import Facts
from memspool.providers.mem0 import adapter, backend, server
from memspool.providers.registry import provider_class
from memspool.testing import Contract, HttpContract
from support.holographic_rig import HolographicRig
from support.mem0_rig import Mem0HttpRig


def sorts(status, outcome):
    return server, "_classify", lambda failure: outcome if failure.status == status else None


def batch_counts_as_sent(self, jobs, send=adapter.Mem0Adapter.sync_turns):
    try:
        return send(self, jobs)
    except Rejected:
        return adapter.Receipt()


def any_200_will_do(self, *request, send=http.HttpApi._send):
    try:
        return send(self, *request)
    except Unknown:
        return {"results": []}


NO_READ_BACK = server.Server, "marked", lambda *_: []
TRUSTS_ANY_WRITE = server, "ids_written", lambda reply: []
TRUSTS_ANY_READ = server, "memories_read", lambda reply: backend.results_in(reply) or []
FOLLOWS = httpx.Client, "__init__", partialmethod(httpx.Client.__init__, follow_redirects=True)
FLAWS = [
    ("an_outage", sorts(503, Rejected("refused"))),
    ("a_429", (http, "seconds_to_wait", lambda value: 0)),
    ("a_401", sorts(401, Unavailable("down"))),
    ("a_401", (http, "as_detail", lambda words, keys: words)),
    ("a_rejected_turn", (adapter.Mem0Adapter, "sync_turns", batch_counts_as_sent)),
    ("a_lost_reply", NO_READ_BACK),
    ("a_page_in", (http.HttpApi, "_send", any_200_will_do)),
    ("a_malformed_reply", TRUSTS_ANY_READ),
    ("an_empty_reply", TRUSTS_ANY_WRITE),
    ("a_malformed_read", TRUSTS_ANY_READ),
    ("text_over", sorts(413, Rejected("too large"))),
    ("text_over", NO_READ_BACK),
    ("nothing_is_missed", (server, "last_page", lambda found, number, size: (found[:size], False))),
    ("a_redirect", FOLLOWS),
]
CASES = {name: case for name, case in vars(HttpContract).items() if name.startswith("test_")}


class TestCases:
    unreachable = HttpContract.unreachable

    @pytest.fixture
    def rig(self, mem0):
        return Mem0HttpRig(mem0, "opensesame", "host")

    @pytest.mark.parametrize(("name", "flaw"), FLAWS, ids=[name for name, _ in FLAWS])
    def test_a_flaw_is_found(self, unreachable, monkeypatch, name, flaw):
        [case] = [case for full, case in CASES.items() if full.startswith(f"test_{name}_")]
        wanted = inspect.signature(case).parameters
        if "trial" in wanted:
            unreachable.proxy.start()
        monkeypatch.setattr(*flaw)
        with pytest.raises(AssertionError):
            case(None, unreachable, *["hollow"] * ("how" in wanted))


def one_place_for_named_users(origin):
    return "all" if origin.isolated else ""


def drops_punctuation(origin):
    return "".join(filter(str.isalnum, origin.user))


def gets_anyones_id(facts, value, column="fact_id", get=Facts._get):
    return get(replace(facts, owner="") if column == "fact_id" else facts, value, column)


LEAKS = {
    "it shares everything": (holographic, "user_digest", lambda origin: ""),
    "named users share one place": (holographic, "user_digest", one_place_for_named_users),
    "two ids become one": (holographic, "user_digest", drops_punctuation),
    "a tool takes anyone's id": (Facts, "_get", gets_anyones_id),
}


class TestTwoUsers:
    """The provider still declares that it keeps users apart."""

    bench = Contract.bench

    @pytest.fixture
    def rig(self):
        return HolographicRig()

    @pytest.mark.parametrize("leak", LEAKS)
    def test_a_leak_is_found(self, rig, bench, monkeypatch, leak):
        monkeypatch.setattr(*LEAKS[leak])
        with pytest.raises(AssertionError) as failure:
            Contract.test_two_users_neither_see_nor_change_each_others_memory(None, rig, bench)
        failed_at = str(failure.traceback[-1].statement)
        assert ("== theirs" if "tool" in leak else "json.dumps(answers)") in failed_at


def test_every_case_has_a_flaw_to_find():
    assert all(any(case.startswith(f"test_{name}_") for name, _ in FLAWS) for case in CASES)


def test_no_built_in_provider_is_excused_from_the_two_user_case():
    assert [name for name in BUILT_IN_PROVIDERS if provider_class(name).cannot_isolate] == []
