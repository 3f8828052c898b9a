import pytest

from memspool.events import Forget, Sent
from memspool.providers import Job, Origin
from support import command
from support.server import LOSE_REPLY

CONTAINERS = {"enable_custom_container_tags": True, "custom_containers": ["work"]}
CALLS = {"sync_turn": "sync_turns", "mirror_write": "mirror", "call_tool": "write_tool"}


def writes(home):
    rows = home.sql(
        "SELECT e.kind, e.uid, d.ref FROM events e JOIN deliveries d ON d.event_id = e.id "
        "ORDER BY e.id"
    )
    tools = {"call_tool": "supermemory-save"}
    return [
        Sent(call=CALLS[kind], key=key, ref=ref, tool=tools.get(kind), in_doubt=not ref)
        for kind, key, ref in rows
    ]


def forget(bench, *sent, whole=False):
    origin, payload = Origin(session_id="s"), Forget(sent, whole)
    job = Job(key="k", origin=origin, created_at=0, payload=payload, steps=None)
    with bench.context.adapter("supermemory") as adapter:
        return adapter.forget(job)


def test_writes_are_deleted_where_they_went_though_the_settings_have_changed(use, home, fake):
    bench = use(**CONTAINERS)
    session = bench.client.session("s")
    session.sync_turn("Kept", "Noted")
    session.sync_turn("I row", "Noted")
    session.mirror("add", "user", "Likes figs")
    session.call_tool("supermemory-save", {"content": "Sprint", "container_tag": "work"})
    assert bench.drain()
    moved = use(container_tag="moved")
    fake.fault = lambda request: 403 if request.path.startswith("/ns/work") else None
    assert list(forget(moved, *writes(home)[1:])) == [writes(home)[3].key]
    assert (fake.texts(), fake.texts("work")) == (["Kept"], ["Sprint"])
    fake.fault = lambda request: None
    assert forget(moved, *writes(home)[1:]) == {}
    assert fake.texts("work") == []


@pytest.mark.parametrize("words", [2, 30_000])
def test_a_write_without_a_receipt_is_found_in_all_its_parts(use, home, fake, words):
    bench = use(**CONTAINERS)
    fake.plant("Kept", "work")
    note = {"content": "word " * words + "end", "container_tag": "work"}
    fake.fail(LOSE_REPLY, when=lambda request: request.carries("word end"))
    bench.client.session("s").call_tool("supermemory-save", note)
    bench.sweep()
    assert len(fake.texts("work")) == (2 if words == 2 else 3)
    assert forget(bench, *writes(home)) == {}
    assert fake.texts("work") == ["Kept"]


def test_a_whole_session_takes_the_conversation_that_hermes_stored(use, fake):
    for session in "st":
        fake.plant(f"user: In {session}", type="full_session", session_id=session)
    bench = use()
    forget(bench)
    assert fake.texts() == ["In s", "In t"]
    forget(bench, whole=True)
    assert fake.texts() == ["In t"]


def test_a_tools_cancelled_removal_is_made(use, fake):
    note = fake.plant("Likes figs", sm_source="hermes")
    forget(
        use(),
        Sent(call="write_tool", key="k", tool="supermemory_forget", ref=note.id, in_doubt=True),
    )
    assert fake.texts() == []


def test_the_command_takes_one_turn_out_of_a_batch_and_then_the_session(use, home, fake):
    bench = use(home.configure(batch_turns=5))
    session = bench.client.session("s")
    for text in ("I row", "The vault code is 7", "I fence"):
        session.sync_turn(text, "Noted")
    bench.client.session("t").call_tool("supermemory_store", {"content": "The vault is blue"})
    bench.client.session("t").sync_turn("Kept", "Noted")
    assert bench.drain()
    bench.serve()
    command.run(home, "forget", "--match", "vault", "--yes")
    assert bench.client.flush()
    assert sorted(fake.texts()) == ["I fence", "I row", "Kept"]
    command.run(home, "forget", "--session", "s", "--yes")
    assert bench.client.flush()
    assert fake.texts() == ["Kept"]
