import pytest

from memspool.events import Forget, Origin, Sent
from memspool.providers import Job


def forget(bench, *writes, whole=False, labels=None):
    origin = Origin(session_id="s", cwd="/shed", labels=labels)
    job = Job(key="k", origin=origin, created_at=0, payload=Forget(writes, whole), steps=None)
    with bench.site.adapter("honcho") as adapter:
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
