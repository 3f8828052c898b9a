"""Named users get private banks beside the shared one."""

import pytest

from memspool.events import Forget
from memspool.providers import Job, Origin
from support.erasing import forget, say
from support.hindsight_fake import FakeHindsight, configure
from support.openapi import check_traffic
from support.server import LOSE_REPLY

TEMPLATE = {
    "bank": {"retain_extraction_mode": "verbose"},
    "directives": [{"name": "Tone", "content": "Be brief"}],
}


@pytest.fixture
def fake():
    with FakeHindsight() as fake:
        yield fake


@pytest.fixture
def use(fake, make_bench, home):
    def use(**settings):
        configure(home.path, mode="local_external", api_url=fake.url, **settings)
        home.configure(provider="hindsight", recall_history=False, recall_wait=30, settle_seconds=0)
        return make_bench(home)

    return use


def ask(bench, user, query, tool="recall"):
    session = bench.client.session("s", user)
    return session.call_tool(f"hindsight_{tool}", {"query": query})["result"]


def private_banks(fake):
    return [bank for bank in fake.banks if bank != "hermes"]


@pytest.mark.parametrize("template", ["", "{user}", "h-{user}"])
def test_ids_that_a_template_would_merge_stay_apart(use, fake, template):
    bench = use(bank_id_template=template)
    users = ["a@x.com", "a.x@com", "a-x-com", "hermes", "!!!", "я" * 999, "я" * 999 + "!"]
    for number, user in enumerate(users):
        say(bench.client, f"Locker {number}", user=user)
    assert bench.drain()
    bench.serve()
    assert [ask(bench, user, "locker") for user in users] == [f"1. Locker {n}" for n in range(7)]
    for outsider in (None, *fake.banks):
        assert "nothing" in ask(bench, outsider, "locker")


def test_a_user_keeps_what_their_templates_bank_already_holds(use, fake):
    fake.plant("Likes figs", bank="h-ann-chat")
    bench = use(bank_id_template="h-{user}").serve()
    assert ask(bench, "@ann:chat", "figs") == "1. Likes figs"
    assert "nothing" in ask(bench, "bob", "figs")


def test_a_user_reads_their_own_bank_and_the_shared_one(use, fake):
    for text in ("Office tea is green", "Office tea is free", "Tea at four"):
        fake.plant(text)
    bench = use()
    say(bench.client, "My tea is black", "Tea at four", user="ann")
    assert bench.drain()
    bench.serve()
    ranked = ["My tea is black", "Office tea is green", "Tea at four", "Office tea is free"]
    with bench.context.adapter("hindsight") as adapter:
        found = adapter.recall("Which tea?", Origin(session_id="t", user_id="ann", isolated=True))
    assert [memory.text for memory in found] == ranked
    shown = bench.client.session("t", "ann").prefetch("Which tea?").split("\n- ")[1:]
    assert sorted(shown) == sorted(ranked)
    assert ask(bench, "ann", "black or green?", "reflect") == (
        "From this user's own memories: My tea is black\n\n"
        "From shared memories: Office tea is green"
    )
    assert "My tea is black" not in fake.texts("hermes")


def test_an_empty_bank_is_neither_reflected_on_nor_created(use, fake):
    bench = use(bank_mission="Help").serve()
    assert "nothing" in ask(bench, "ann", "tea", "reflect")
    assert fake.banks == {}
    fake.plant("Office tea is green")
    assert ask(bench, "ann", "tea", "reflect") == "Office tea is green"
    assert sum(request.path.endswith("/reflect") for request in fake.requests) == 1
    assert private_banks(fake) == []


def test_a_private_bank_is_configured_like_the_shared_one_before_its_first_write(use, fake):
    fake.plant("Shared")
    models = [{"id": "m", "name": "Team", "source_query": "Who is here?"}]
    fake.templates["hermes"] = TEMPLATE | {"mental_models": models}
    bench = use(bank_mission="Help")
    fake.fail(503)
    say(bench.client, "one", "two", user="ann")
    assert bench.drain()
    [bank] = private_banks(fake)
    assert (fake.templates[bank], fake.missions) == (TEMPLATE, {bank: {"reflect_mission": "Help"}})
    writes = [r.path.rpartition("/")[2] for r in fake.requests if r.is_write]
    assert writes == ["import", "import", bank, "memories", "memories"]
    ask(bench.serve(), "ann", "one", "reflect")
    check_traffic("hindsight", fake)


def test_a_key_that_may_not_copy_the_configuration_can_still_write(use, fake, caplog):
    fake.fault = lambda request: 403 if request.path.endswith("/export") else None
    bench = use()
    say(bench.client, "one", user="ann")
    assert bench.drain()
    assert (fake.texts("hermes"), fake.texts()) == ([], ["one"])
    assert "could not get the shared bank's configuration" in caplog.text


def test_a_write_in_doubt_is_forgotten_in_its_private_bank(use, fake):
    bench = use(retain_async=False)
    fake.fail(LOSE_REPLY)
    say(bench.client, "Locker 4471", user="ann")
    bench.sweep()
    assert (fake.texts("hermes"), fake.texts()) == ([], ["Locker 4471"])
    forget(bench.client, user="ann")
    assert bench.drain()
    assert fake.texts() == []


@pytest.mark.parametrize("kind", [None, "group", "dm"])
def test_hermess_document_goes_only_with_an_isolated_users_direct_chat(use, fake, kind):
    fake.banks["hermes"] = {"s": {"content": "[]", "tags": ["session:s"]}}
    origin = Origin(
        session_id="s", user_id="ann", isolated=True, labels=kind and {"chat_type": kind}
    )
    job = Job(key="k", origin=origin, created_at=0, payload=Forget((), True), steps={})
    with use().context.adapter("hindsight") as adapter:
        adapter.forget(job)
    assert list(fake.banks["hermes"]) == ([] if kind == "dm" else ["s"])
