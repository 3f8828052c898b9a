"""What was forgotten or pruned, against imports and exports."""

import pytest

from memspool.history.forget import forget
from memspool.history.prune import prune
from support.chat import assistant, exchanges, user
from support.transfer import exported, imported, lines

SECRET = [user("The vault code is quince"), assistant("Noted")]
CHATS = lines(
    {"id": "kept", "user_id": "u2", "messages": exchanges([0])},
    {
        "id": "gone",
        "user_id": "u1",
        "messages": [{**SECRET[0], "timestamp": 1741944600}, SECRET[1]],
    },
)


@pytest.mark.parametrize("choice", [{"session": "gone"}, {"user": "u1"}, {"match": "quince"}])
def test_no_import_brings_back_what_was_forgotten(make_home, tmp_path, choice):
    home, other = (make_home(name).configure(autostart=False) for name in ("home", "other"))
    client, elsewhere = home.client(), other.client()
    (tmp_path / "USER.md").write_text("Likes quince")
    imported(client, CHATS)
    imported(client, tmp_path / "USER.md", user_id="u1" if "session" not in choice else "u3")
    earlier = exported(client)
    forget(client._runtime, **choice)
    if "session" in choice:
        forget(client._runtime, user="u3")
    imported(elsewhere, exported(client))

    for each, place in ((client, home), (elsewhere, other)):
        # Under another id it is another session.
        renamed = CHATS if "session" in choice else CHATS.replace('"gone"', '"renamed"')
        for source in (CHATS, renamed, tmp_path / "USER.md", earlier):
            assert imported(each, source)["queued"] == 0
        each.session("gone", "u1").end(SECRET)
        assert place.turns() == [["question 0", "answer 0"]]
        assert b"quince" not in place.state_bytes()


def test_pruned_history_is_not_sent_again_and_can_be_forgotten_elsewhere(
    bench, make_bench, make_home, mem0
):
    imported(bench.client, CHATS)
    unsent = exported(bench.client)
    assert bench.drain()
    bench.advance(86400)
    assert prune(bench.client._runtime, "1h")["turns"] == 2
    other = make_bench(make_home("other").use_mem0(mem0))
    for _ in range(2):
        imported(other.client, exported(bench.client))
    for each in (bench, other):
        assert [imported(each.client, source)["queued"] for source in (CHATS, unsent)] == [0, 0]
        assert (each.home.turns(), each.client.status()["pending"]) == ([], 0)
    receipts = "SELECT session, origin, writes FROM receipts ORDER BY id"
    assert other.home.sql(receipts) == bench.home.sql(receipts)
    other.serve()
    forget(other.client._runtime, user="u1")
    assert other.client.flush(30)
    assert mem0.texts() == ["question 0"]
