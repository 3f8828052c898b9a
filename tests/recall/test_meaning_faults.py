"""A model that is missing, slow or failing leaves recall by words, and says so."""

import json
import logging

import pytest

from memspool import MemspoolError, SettingsError
from memspool.config.installation import extra_command
from memspool.recall.meaning import choice
from support.command import run
from support.server import Reply, Server
from support.waiting import until

CAR, KEY = "I drive a Skoda", "sk-of-the-embedding-endpoint"


def by_words_only(client):
    session = client.session("a new session")
    return CAR in session.prefetch("Who drives a Skoda?") and not session.prefetch("Which car?")


def speak(bench):
    bench.client.session("earlier").sync_turn(CAR, "Noted.")
    return bench.client


@pytest.mark.slow
def test_a_failed_download_is_reported_and_stops_nothing(
    home, serve, with_model, monkeypatch, tmp_path
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    monkeypatch.delenv("HF_HUB_OFFLINE")
    with Server() as hub:
        hub.fault = lambda request: 403
        home.write(".env", f"HF_ENDPOINT={hub.url}\n")
        client = speak(serve(home))
        with pytest.raises(MemspoolError, match=r"MiniLM-L6-v2 could not be downloaded .*403"):
            client.flush(index=True)
        assert hub.requests
        status = client.status()
        assert (status["healthy"], status["pending"]) == (True, 0)
        assert "could not be downloaded" in status["index"]["words_only"]
        assert by_words_only(client)


@pytest.mark.parametrize(
    ("model", "cause"),
    [("no/such-model", "neither a folder nor a model"), ("./missing", "there is no model in")],
)
def test_a_wrong_model_is_named_by_flush_and_doctor(home, serve, with_model, model, cause):
    serve(home, embedding_model=model)
    assert cause in " ".join(run(home, "flush", "--index", code=1).stderr.split())
    home.path.joinpath("config.yaml").chmod(0o600)
    findings = json.loads(run(home, "doctor", "--json").stdout)["findings"]
    [finding] = [each for each in findings if each["check"] == "recall"]
    assert finding["level"] == "warning"
    assert cause in finding["message"]


def test_without_the_extra_all_is_well_and_old_passages_are_reindexed(home, serve, monkeypatch):
    monkeypatch.delenv("MEMSPOOL_EMBEDDING_MODEL")
    monkeypatch.setattr(choice, "_has_fastembed", lambda: False)
    client = home.configure(autostart=False).client()
    client.session("earlier").sync_turn(CAR, "Noted.")
    home.sql("UPDATE passages SET role = NULL")
    assert client.status()["index"]["outdated"] == 2
    serve(home)
    assert client.flush(index=True)
    status = client.status()
    assert (status["healthy"], status["index"]["outdated"]) == (True, 0)
    assert extra_command("semantic") in status["index"]["words_only"]
    assert by_words_only(client)


@pytest.mark.parametrize("killed", [False, True])
def test_with_no_worker_words_answer(home, serve, endpoint, killed):
    bench = serve(home)
    client = speak(bench)
    assert client.flush(index=True)
    assert not by_words_only(client)
    published = home.sql("SELECT value FROM meta WHERE name = 'index of default'")[0][0]
    bench.indexing.stop()
    assert client.status()["index"]["words_only"] == "no worker is running"
    if killed:  # its last state stays behind
        home.sql("UPDATE meta SET value = ? WHERE name = 'index of default'", published)
    assert by_words_only(client)


def test_a_slow_model_is_not_waited_for_and_then_not_asked(home, serve, endpoint, monkeypatch):
    client = speak(serve(home, embedding_wait=0.02))
    assert client.flush(index=True)
    endpoint.fault = lambda request: endpoint.hang()
    monkeypatch.setattr("memspool.recall.meaning.request._FIRST_PAUSE_SECONDS", 30)
    assert by_words_only(client)
    until(lambda: "Which car?" in endpoint.texts())
    home.configure(embedding_wait=600)  # a further question would now hang the test
    assert by_words_only(client)
    assert endpoint.texts().count("Which car?") == 1


def test_a_wrong_key_is_named_but_never_shown_and_a_right_one_is_taken_up(
    home, serve, endpoint, caplog
):
    caplog.set_level(logging.DEBUG, "memspool")
    endpoint.key = KEY
    home.write(".env", f"MEMSPOOL_EMBEDDING_API_KEY={KEY}-old\n")
    client = speak(serve(home))
    with pytest.raises(MemspoolError, match="answered 401; check MEMSPOOL_EMBEDDING_API_KEY"):
        client.flush(index=True)
    assert KEY.encode() not in home.state_bytes()
    home.write(".env", f"MEMSPOOL_EMBEDDING_API_KEY={KEY}\n")
    assert client.flush(index=True)
    assert not by_words_only(client)
    assert KEY not in caplog.text
    assert CAR not in caplog.text


def test_indexing_goes_on_by_itself_after_an_outage(home, serve, endpoint, monkeypatch):
    monkeypatch.setattr("memspool.workers.meaning.models._FIRST_PAUSE_SECONDS", 0.01)
    bench = serve(home)
    assert bench.client.flush(index=True)
    with endpoint.outage():
        client = speak(bench)
        until(lambda: "answered 503" in (client.status()["index"]["words_only"] or ""))
        assert by_words_only(client)
    until(lambda: not by_words_only(client))


def test_a_text_that_the_endpoint_refuses_holds_up_no_other(home, serve, endpoint):
    endpoint.fault = lambda request: 400 if request.carries("filtered") else None
    client = serve(home).client
    client.session("earlier").sync_turn(CAR, "This is filtered.")
    assert client.flush(index=True)
    assert not by_words_only(client)


def test_a_reply_that_is_no_embedding_is_named(home, serve, endpoint):
    endpoint.fault = lambda request: Reply(200, {"data": []})
    with pytest.raises(MemspoolError, match="lacks an embedding for each text"):
        serve(home).client.flush(index=True)


@pytest.mark.parametrize("url", ["localhost:11434", "https://me:secret@example.invalid/v1"])
def test_a_wrong_url_is_refused_at_once(home, url):
    with pytest.raises(SettingsError, match="embedding_url should") as refused:
        home.configure(embedding_url=url).client()
    assert "secret" not in str(refused.value)
