import pytest

from memspool.tasks import calls
from support.server import LOSE_REPLY, Reply

EMAIL = {"email": "ann@example.org"}


@pytest.fixture
def bench(use):
    return use()


@pytest.fixture
def call(bench):
    return bench.serve().client.session("s").call_tool


def test_the_tools_that_read(bench, call, fake):
    bench.client.session("s").sync_turn("The cat is called Miso", "Noted")
    assert bench.client.flush()
    period = {"dateStart": "2026-05-01", "date_end": "2026-06-01T00:00:00Z", "sessionId": "s"}
    found = call("memori_recall", {"query": "cat", "source": "Decision", **period})
    assert found["facts"][0]["content"] == "The cat is called Miso"
    assert fake.requests[-1].query == {
        "query": "cat",
        "entity_id": "ann",
        "project_id": "hermes",
        "session_id": "s",
        "date_start": "2026-05-01",
        "date_end": "2026-06-01T00:00:00Z",
        "source": "decision",
        "signal": "commit",
    }
    assert call("memori_recall", {"query": "cat", "projectId": "other"}) == {"facts": []}
    assert call("memori_recall_summary", {})["summaries"][0]["content"] == "The cat is called Miso"
    assert [m["content"] for m in call("memori_compaction", {"numMessages": "1"})["messages"]] == [
        "Noted"
    ]
    assert call("memori_quota", {})["memories"] == {"max": 5000, "num": 1}


def test_the_models_mistakes_are_answered_and_hold_nothing(bench, call, fake):
    for wrong, said in [
        ({"source": "fact", "signal": "commit"}, "fact/verification"),
        ({"signal": "discovery"}, "instruction/discovery"),
        ({"dateStart": "last week"}, "dateStart: should be a date"),
    ]:
        assert said in call("memori_recall", {"query": "cat", **wrong})["error"]
    assert "email" in call("memori_signup", {"email": "ann"})["error"]
    assert fake.requests == []
    assert "no such project" in call("memori_compaction", {"projectId": "other"})["error"]
    fake.fail(Reply(422, {"detail": "The period is empty"}), when=lambda request: True)
    assert "period is empty" in call("memori_recall_summary", {})["error"]
    fake.fail(Reply(409, {"detail": "Already signed up"}))
    assert "Already signed up" in call("memori_signup", EMAIL)["error"]
    assert bench.client.status()["healthy"]


def test_a_wrong_url_is_not_taken_for_an_unknown_project(call, fake):
    fake.fault = lambda request: 404
    assert "MEMORI_API_URL_BASE" in call("memori_recall", {"query": "cat"})["error"]


def test_feedback_and_sign_up_outlast_an_outage(bench, fake):
    call = bench.client.session("s").call_tool
    call("memori_feedback", {"content": "Recall missed my cat"})
    call("memori_signup", EMAIL)
    fake.fail(503, None, 503)
    assert bench.drain()
    assert (fake.feedback, fake.emails) == (["Recall missed my cat"], ["ann@example.org"])


@pytest.mark.parametrize(
    ("fault", "said"), [(None, "Look in your inbox"), (LOSE_REPLY, "may have"), (502, "may have")]
)
def test_a_sign_up_is_sent_once(bench, call, fake, fault, said):
    fake.fail(fault)
    assert said in str(call("memori_signup", EMAIL))
    assert (bench.client.status()["pending"], len(fake.requests)) == (0, 1)


def test_a_sign_up_is_not_resent_after_its_worker_died(bench, fake, monkeypatch):
    def send_and_die(*arguments):
        send(*arguments)
        raise SystemExit

    send = calls.send
    bench.client.session("s").call_tool("memori_signup", EMAIL)
    with monkeypatch.context() as patch:
        patch.setattr(calls, "send", send_and_die)
        with pytest.raises(SystemExit):
            bench.sweep()
    assert bench.drain()
    assert fake.emails == ["ann@example.org"]
