import json
import socket

import pytest

from memspool.config.profile import Profile
from memspool.errors import SettingsError
from memspool.events import Origin
from memspool.providers import Misconfigured, Unavailable
from memspool.providers.openviking import OpenViking
from support.server import LOSE_REQUEST
from support.waiting import until

CLI = {"url": "localhost", "root_api_key": "root", "account_id": "acme", "user": 7, "agent_id": "a"}


def link(home, content, **more):
    home.write("ov.json", content if isinstance(content, bytes) else json.dumps(content))
    section = {"use_ovcli_config": "True", "ovcli_config_path": str(home.path / "ov.json"), **more}
    home.write("config.yaml", json.dumps({"memory": {"openviking": section}}))


def connection(home):
    return tuple(OpenViking(Profile.load(home.path)).connection.model_dump().values())


def check(home):
    adapter = OpenViking(Profile.load(home.path)).connect()
    try:
        adapter.check(Origin(session_id="s"))
    finally:
        adapter.close()


def test_dotenv_beats_the_environment_which_beats_the_linked_file(home, monkeypatch):
    link(home, CLI)
    assert connection(home) == ("http://localhost:1933", "root", "acme", "7", "a")
    monkeypatch.setenv("OPENVIKING_USER", "outer")
    monkeypatch.setenv("OPENVIKING_AGENT", "outer")
    home.write(".env", "OPENVIKING_AGENT=own\nOPENVIKING_ENDPOINT=https://ov.example/\n")
    assert connection(home) == ("https://ov.example", "root", "acme", "outer", "own")


def test_an_empty_variable_hides_the_linked_key_but_not_its_address(home, monkeypatch):
    link(home, CLI)
    monkeypatch.setenv("OPENVIKING_API_KEY", "outer")
    home.write(
        ".env", "".join(f"OPENVIKING_{n}=\n" for n in ("API_KEY", "USER", "ENDPOINT", "AGENT"))
    )
    assert connection(home) == ("http://localhost:1933", None, "acme", "default", "a")


def test_the_file_counts_only_if_linked_and_a_variable_may_name_another(home):
    link(home, CLI, use_ovcli_config="false")
    assert connection(home) == (None, None, "default", "default", "hermes")
    link(home, CLI)
    home.write("other.json", json.dumps({**CLI, "url": "::1", "api_key": "users"}))
    home.write(".env", f"OPENVIKING_CLI_CONFIG_FILE={home.path}/other.json\n")
    assert connection(home) == ("http://[::1]:1933", "users", "default", "default", "a")
    assert OpenViking.settings_files(Profile.load(home.path)) == [home.path / "other.json"]


def test_files_as_people_save_them(home):
    link(home, b'\xef\xbb\xbf{\r\n"URL": " 127.0.0.1:2000/ ",\r\n"Api_Key": "k"\r\n}\r\n')
    home.write(".env", b'\xef\xbb\xbfexport openviking_agent="bot"\r\n')
    assert connection(home) == ("http://127.0.0.1:2000", "k", "default", "default", "bot")


@pytest.mark.parametrize("line", ["OPENVIKING_RECALL_LIMIT=many", "OPENVIKING_AGENT=a/b"])
def test_a_wrong_value_names_its_file_and_key(home, line):
    home.write(".env", line)
    with pytest.raises(SettingsError, match=rf"\.env: {line.partition('=')[0]} "):
        connection(home)


def test_work_is_held_until_there_is_an_address(connect, home, viking):
    bench = connect(endpoint="")
    bench.client.session("s").sync_turn("Hello", "Hi")
    bench.sweep()
    assert "OPENVIKING_ENDPOINT" in bench.client.status()["last_error"]
    home.write(".env", f"OPENVIKING_ENDPOINT={viking.url}\n")
    assert bench.drain()
    assert viking.said("s") == ["Hello", "Hi"]


@pytest.mark.parametrize(("trusted", "user"), [(False, "ann"), (True, "named")])
def test_a_key_names_its_user_unless_the_server_asks_for_one(connect, home, viking, trusted, user):
    viking.keys, viking.trusted = {"the-key": "ann"}, trusted
    home.configure(isolate_users=False)
    bench = connect(api_key="the-key", user="named", agent="bot")
    bench.client.session("s", "gateway-user").mirror("add", "user", "Likes figs")
    assert bench.drain()
    assert bench.attempts() == ["delivered"]
    [uri] = viking.files
    assert uri.startswith(f"viking://user/{user}/peers/bot/memories/")
    headers = viking.requests[-1].headers
    assert (headers["authorization"], "x-openviking-user" in headers) == ("Bearer the-key", trusted)
    assert "figs" in bench.serve().client.session("t").prefetch("Who likes figs?")


def test_two_homes_in_one_process_use_their_own_keys(connect, make_home, viking):
    viking.keys = {"key-a": "ann", "key-b": "bob"}
    benches = [connect(make_home(key), api_key=key) for key in viking.keys]
    for bench in benches:
        bench.client.session("s").mirror("add", "user", "Likes figs")
        assert bench.drain()
    assert [uri.split("/")[3] for uri in viking.files] == ["ann", "bob"]


def test_the_check_names_a_wrong_key_or_address(home, viking):
    viking.keys = {"right": "ann"}
    home.write(".env", f"OPENVIKING_ENDPOINT={viking.url}\nOPENVIKING_API_KEY=opensesame\n")
    with pytest.raises(Misconfigured, match="OPENVIKING_API_KEY") as caught:
        check(home)
    assert "opensesame" not in caught.value.detail
    home.write(".env", f"OPENVIKING_ENDPOINT={viking.url}/ui\nOPENVIKING_API_KEY=right\n")
    with pytest.raises(Misconfigured, match="OPENVIKING_ENDPOINT"):
        check(home)


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path / "openviking-server"


def test_a_stopped_local_server_is_started_with_the_homes_variables(home, closed_port, program):
    home.write(".env", f"OPENVIKING_ENDPOINT=127.0.0.1:{closed_port}\nOPENVIKING_CONFIG_FILE=mine")
    with pytest.raises(Unavailable, match="not on PATH"):
        check(home)
    program.write_text('#!/bin/sh\necho "$@" "$OPENVIKING_CONFIG_FILE"; exit 3\n')
    program.chmod(0o755)
    with pytest.raises(Unavailable, match="is starting"):
        check(home)
    log = home.path / "memspool" / "openviking-server.log"
    assert until(log.read_text) == f"--host 127.0.0.1 --port {closed_port} mine\n"


def test_a_local_server_gets_the_homes_proxy_but_not_for_loopback(home, closed_port, program):
    lines = [f"OPENVIKING_ENDPOINT=127.0.0.1:{closed_port}", "no_proxy=corp.example"]
    home.write(".env", "\n".join([*lines, "HTTPS_PROXY=http://127.0.0.1:9"]))
    program.write_text('#!/bin/sh\necho "$HTTPS_PROXY" "$no_proxy"; exit 3\n')
    program.chmod(0o755)
    with pytest.raises(Unavailable, match="is starting"):
        check(home)
    log = home.path / "memspool" / "openviking-server.log"
    assert until(log.read_text) == "http://127.0.0.1:9 corp.example,localhost,127.0.0.1,::1\n"


def test_a_server_that_listens_is_not_started_again(home, viking, program):
    program.touch(0o755)
    home.write(".env", f"OPENVIKING_ENDPOINT={viking.url}")
    viking.fault = lambda request: LOSE_REQUEST
    with pytest.raises(Unavailable, match="reply was lost"):
        check(home)


def test_set_up_leaves_nothing_that_beats_the_answers(home, monkeypatch):
    def save(**answers):
        return OpenViking.save(Profile.load(home.path), answers)

    link(home, CLI)
    home.write(".env", "OTHER=kept\n")
    asked = {q.key: q.default for q in OpenViking.questions(Profile.load(home.path))}
    assert (asked["source"], asked["account"]) == ("ovcli", "acme")
    save(source="env", endpoint="localhost:2000", agent="bot")
    assert connection(home) == ("http://localhost:2000", "root", "acme", "7", "bot")
    assert OpenViking.settings_files(Profile.load(home.path)) == []
    assert save(source="env", agent="bot") == []

    with pytest.raises(SettingsError, match="agent"):
        save(source="env", agent="two words")
    with pytest.raises(SettingsError, match="missing"):
        save(source="ovcli")
    save(source="ovcli", ovcli_config_path=str(home.path / "ov.json"))
    assert connection(home) == ("http://localhost:1933", "root", "acme", "7", "a")
    assert (home.path / ".env").read_text() == "OTHER=kept\n"
    monkeypatch.setenv("OPENVIKING_USER", "outer")
    with pytest.raises(SettingsError, match="OPENVIKING_USER would override"):
        save(source="ovcli", ovcli_config_path=str(home.path / "ov.json"))
