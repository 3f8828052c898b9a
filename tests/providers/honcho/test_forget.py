import pytest

from memspool.events import Forget, Origin, Sent
from memspool.history.forget import forget as forget_history
from memspool.providers import Job


def forget(bench, *writes, whole=False, labels=None):
    origin = Origin(session_id="s", cwd="/shed", labels=labels)
    job = Job(key="k", origin=origin, created_at=0, payload=Forget(writes, whole), steps=None)
    with bench.context.adapter("honcho") as adapter:
        return adapter.forget(job)


def test_conclusions_are_deleted_and_what_stays_is_named(start, honcho):
    bench = start()
    for text in ("one", "two", "three", "four"):
        bench.client.session("s").mirror("add", "user", text)
    assert bench.drain()
    one, two, three, _ = (conclusion["id"] for conclusion in honcho.conclusions)
    steps = {"cut": "too large", "cut.1": [three], "before cut.2": [honcho.conclusions[3]["id"]]}
    writes = [
        Sent(call="mirror", key="entry", ref=f"{one} {two}"),
        Sent(call="mirror", key="cut", in_doubt=True, steps=steps),
        Sent(call="write_tool", key="card", tool="honcho_profile", ref="card:user"),
        Sent(call="sync_turns", key="turns", keys=["turns"]),
        Sent(call="session_end", key="end"),
    ]
    for _ in range(2):
        assert set(forget(bench, *writes)) == {"cut", "card", "turns"}
    assert honcho.facts() == ["four"]


@pytest.mark.parametrize(
    ("strategy", "labels", "left"),
    [
        ("per-session", None, ["other"]),
        ("per-session", {"gateway_session_key": "s"}, ["s", "other"]),
        ("per-directory", None, ["s", "other"]),
    ],
)
def test_a_session_is_deleted_only_if_it_is_one_conversations(
    start, honcho, strategy, labels, left
):
    bench = start(sessionStrategy=strategy)
    for name in ("s", "other"):
        bench.client.session(name).sync_turn(name, "ok")
    assert bench.drain()
    stays = forget(bench, Sent(call="sync_turns", key="turns"), whole=True, labels=labels)
    assert [text for _, text in honcho.said()][::2] == left
    assert bool(stays) == ("s" in left)


def erase(bench, **choice):
    """Returns the report of `memspool forget`, as text."""
    return str(forget_history(bench.client._runtime, **choice))


def say(bench, session, text, user=None):
    bench.client.session(session, user).sync_turn(text, "ok")
    assert bench.client.flush()


def said(honcho):
    return [text for _, text in honcho.said()][::2]


@pytest.mark.parametrize(("gone", "kept"), [("чат", "дом"), ("a.b", "a:b"), ("a.b", "a-b")])
def test_sessions_that_cleaning_would_merge_are_forgotten_one_by_one(start, honcho, gone, kept):
    bench = start(sessionStrategy="per-session").serve()
    for name in (gone, kept):
        say(bench, name, f"in {name}")
    assert "only with their whole session" not in erase(bench, session=gone)
    assert said(honcho) == [f"in {kept}"]


def move_to_hermess_name(honcho, name):
    """Leave the messages as the first release stored them."""
    honcho.sessions = {("hermes", name): next(iter(honcho.sessions.values()))}
    for message in honcho.messages:
        message["session_id"] = name
        message["metadata"].pop("memspool_session", None)


@pytest.mark.parametrize(
    ("names", "stays"), [(["a.b"], False), (["a.b", "a:b"], True), (["a-b", "a.b"], True)]
)
def test_an_earlier_session_is_deleted_unless_it_holds_another_conversation(
    start, honcho, names, stays
):
    bench = start(sessionStrategy="per-session").serve()
    for name in names:
        say(bench, name, f"in {name}")
    move_to_hermess_name(honcho, "a-b")
    assert ("only with their whole session" in erase(bench, session=names[0])) == stays
    assert said(honcho) == ([f"in {name}" for name in names] if stays else [])


def test_a_session_is_deleted_after_one_of_its_turns_was_forgotten(start, honcho):
    bench = start(sessionStrategy="per-session").serve()
    for text in ("locker", "seats"):
        say(bench, "a-b", text)
    assert "only with their whole session" in erase(bench, match="locker")
    erase(bench, session="a-b")
    assert honcho.messages == []


def test_an_isolated_users_turns_go_and_those_of_a_namesake_session_stay(start, honcho):
    bench = start().serve()
    for session, user in [("s", "u1"), ("t", "u1"), ("s", "u2"), ("s", None)]:
        say(bench, session, f"from {user}", user)
    say(bench, "s", "the locker", "u2")
    assert "only with their whole session" not in erase(bench, user="u1")
    assert "only with their whole session" in erase(bench, match="locker")
    assert said(honcho) == ["from u2", "from None", "the locker"]


def test_a_conclusion_outlasts_the_deriver_and_the_session_that_made_it(start, honcho):
    bench = start(sessionStrategy="per-session").serve()
    session = bench.client.session("s")
    session.mirror("add", "user", "Likes figs")
    say(bench, "s", "likes figs!")
    honcho.derive()
    assert "Likes figs" in honcho.facts()
    forget(bench, Sent(call="sync_turns", key="turns"), whole=True)
    assert (honcho.messages, honcho.facts()) == ([], ["Likes figs"])
    session.mirror("remove", "user", old_text="figs")
    assert bench.client.flush()
    assert honcho.facts() == []


def test_only_its_own_turns_wait_for_a_session_that_is_being_deleted(start, honcho):
    honcho.deletes_at_once = False
    bench = start(sessionStrategy="per-session")
    session = bench.client.session("s")
    session.sync_turn("before", "ok")
    assert bench.drain()
    forget(bench, Sent(call="sync_turns", key="turns"), whole=True)
    session.sync_turn("after", "ok")
    bench.sweep()
    session.mirror("add", "user", "Likes figs")
    bench.client.session("t").sync_turn("elsewhere", "ok")
    bench.sweep()
    assert (honcho.facts(), said(honcho)) == (["Likes figs"], ["before", "elsewhere"])
    status = str(bench.client.status())
    assert "still deleting" in status
    assert "baseUrl" not in status
    with bench.context.adapter("honcho") as adapter:
        origin = Origin(session_id="s", user_id="newcomer")
        assert adapter.recall("What now?", origin) == []

    honcho.derive()
    assert bench.drain()
    assert said(honcho) == ["elsewhere", "after"]
    assert honcho.sessions["hermes", "s"]["hermes"]["observe_others"]
    assert set(bench.attempts()) == {"delivered"}
