import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from memspool.config.profile import Profile
from memspool.config.sources import HomeFiles
from memspool.errors import SettingsError
from memspool.events import Origin
from memspool.providers.honcho import Honcho
from memspool.providers.honcho.names import names_for
from memspool.providers.honcho.settings import load_settings
from memspool.providers.outcomes import Misconfigured

NEEDS_HERMES = "needs hermes-agent 0.19.0"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def read(home, content=None):
    if content is not None:
        write(home / "honcho.json", content)
    return load_settings(HomeFiles.read(home))


def names(home, content, session_id="s", **origin):
    return names_for(read(home, content).options, Origin(session_id=session_id, **origin))


def test_the_first_file_that_exists_is_the_only_one_read(tmp_path):
    root = tmp_path / "root"
    work = root / "profiles" / "work"
    assert (read(work).options.workspace, read(work).options.ai_peer) == ("hermes", "hermes_work")
    write(Path.home() / ".honcho" / "config.json", {"workspace": "global", "peerName": "owner"})
    assert read(work).options.workspace == "global"
    write(root / "honcho.json", {"hosts": {"hermes.work": {"workspace": "default's"}}})
    assert (read(work).options.workspace, read(work).options.peer_name) == ("default's", None)
    assert read(work, {}).options.workspace == "hermes_work"


def test_the_order_of_the_sources(tmp_path, monkeypatch):
    found = []
    (tmp_path / "config.yaml").write_text("honcho: {request_timeout: 1}")
    found.append(read(tmp_path).options.timeout)
    monkeypatch.setenv("HONCHO_TIMEOUT", "2")
    found.append(read(tmp_path).options.timeout)
    (tmp_path / ".env").write_text("HONCHO_TIMEOUT=3\nHERMES_HONCHO_HOST=mine")
    found.append(read(tmp_path).options.timeout)
    for content in ({"timeout": 4}, {"timeout": 4, "hosts": {"mine": {"requestTimeout": 5}}}):
        found.append(read(tmp_path, content).options.timeout)
    assert found == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("content", "url", "key"),
    [
        ({"apiKey": "k"}, "https://api.honcho.dev", "k"),
        ({"apiKey": "k", "environment": "local"}, "http://localhost:8000", "k"),
        ({"apiKey": "k", "base_url": "https://a.example/v3/"}, "https://a.example", "k"),
        ({"apiKey": "k", "baseUrl": "http://100.70.1.2"}, "http://100.70.1.2", "local"),
        ({"baseUrl": "http://[::1]", "hosts": {"hermes": {"apiKey": "k"}}}, "http://[::1]", "k"),
        ({"hosts": {"hermes": {"baseUrl": "http://own.example"}}}, "http://own.example", None),
    ],
)
def test_the_address_and_the_key_that_it_gets(tmp_path, content, url, key):
    found = read(tmp_path, content)
    assert (found.options.url, found.key) == (url, key)


def test_a_messy_file_reads_as_a_clean_one(tmp_path):
    block = {"dialecticCadence": 4, "saveMessages": False, "recallMode": "hybrid"}
    observation = {"ai": {"observeMe": True}}
    clean = read(tmp_path, {"hosts": {"hermes": block | {"observation": observation}}})
    block = {"DIALECTICCADENCE": " 4", "savemessages": "False", "RecallMode": "Auto", "aiPeer": ""}
    messy = {"Hosts": {"Hermes": block | {"Observation": {"AI": {"observeme": "true"}}}}}
    text = json.dumps(messy, indent=1).replace("\n", "\r\n")
    (tmp_path / "honcho.json").write_bytes(text.encode("utf-8-sig"))
    found = read(tmp_path)
    assert (found.options, found.user, found.ai) == (clean.options, clean.user, clean.ai)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ({"hosts": {"hermes": {"dialecticCadence": "often"}}}, "hosts.hermes.dialecticCadence"),
        ({"messageMaxChars": True}, "messageMaxChars"),
        ({"recallMode": "tool"}, "recallMode should be 'hybrid'"),
        ({"writeFrequency": "hourly"}, "writeFrequency should be async"),
        ({"observation": {"ai": {"observeMe": "maybe"}}}, "observation.ai.observeMe"),
        ({"hosts": ["hermes"]}, "hosts must hold keys"),
    ],
)
def test_a_wrong_value_names_the_file_and_the_key(tmp_path, content, said):
    with pytest.raises(SettingsError, match=f"honcho.json: {said}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ({}, "needs HONCHO_API_KEY"),
        ({"baseUrl": "localhost:8000"}, "not an http"),
        ({"baseUrl": "http://127.0.0.1:1", "workspace": "a/b"}, "workspace in"),
    ],
)
def test_unusable_settings_stop_the_worker_and_not_the_agent(tmp_path, content, said):
    write(tmp_path / "honcho.json", content)
    provider = Honcho(Profile.load(tmp_path))
    with pytest.raises(Misconfigured, match=said):
        provider.connect()


def test_keys_are_kept_out_of_what_is_stored(start, honcho):
    honcho.key = "plain-words-as-a-key"
    bench = start()
    bench.client.session("s").sync_turn(f"It says {honcho.key} here", "Hm")
    assert bench.drain()
    assert honcho.key not in honcho.messages[0]["content"]


def test_long_session_ids_stay_distinct_within_the_limit(tmp_path):
    strategy = {"sessionStrategy": "per-session"}
    one, two = (names(tmp_path, strategy, "k" * 139 + last).session for last in "12")
    assert one != two
    assert len(one) == len(two) == 100


def test_people_and_chats_with_names_in_another_script_are_kept_apart(tmp_path):
    one, two = (
        names(tmp_path, {}, user_id=name, labels={"gateway_session_key": f"dm:{name}"})
        for name in ("один", "трое")
    )
    assert one.user != two.user
    assert one.session != two.session
    assert names(tmp_path, {"userPeerAliases": {"один": "----"}}, user_id="один").user == "----"


def test_an_event_without_a_directory_goes_to_the_workspaces_session(tmp_path):
    assert names(tmp_path, {"workspace": "w"}).session == "w"


_names = st.sampled_from(["owner", "u1", "tg_u1", "two words", "a.b", "хозяин", "x:y"])
_ids = st.sampled_from(["u1", "42", "owner", "a.b@example.org", "@u:example.org", " u2 "])
_keys = st.sampled_from(["agent:main:telegram:dm:42", ":::", "!room::" * 30, "k" * 100])
_blocks = st.fixed_dictionaries(
    {},
    optional={
        "workspace": st.sampled_from(["w", "shared"]),
        "aiPeer": _names,
        "peerName": _names,
        "pinUserPeer": st.booleans(),
        "pinPeerName": st.booleans(),
        "userPeerAliases": st.dictionaries(_ids, _names, max_size=2),
        "runtimePeerPrefix": st.sampled_from(["", "tg_", "tg:"]),
        "sessionStrategy": st.sampled_from(["per-directory", "per-repo", "per-session", "global"]),
        "sessionPeerPrefix": st.booleans(),
        "observationMode": st.sampled_from(["unified", "directional", "shared", "cross"]),
        "observation": st.sampled_from([{}, {"ai": {"observeOthers": False}}]),
        "enabled": st.just(True),
    },
)


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    top=_blocks,
    hosts=st.dictionaries(
        st.sampled_from(["hermes", "hermes_work", "hermes.work", "other"]), _blocks, max_size=3
    ),
    more=st.sampled_from([{}, {"defaultHost": "other"}, {"sessions": {"/a/my app": "x:mapped"}}]),
    profile=st.sampled_from(["", "profiles/work"]),
    cwd=st.sampled_from(["/a/my app", "/a/repo/src", "/a/сарай", "/"]),
    title=st.sampled_from([None, "A title, so!", "заголовок"]),
    people=st.tuples(st.none() | _ids, st.none() | _ids, st.none() | _keys),
)
def test_names_and_flags_are_those_that_hermes_computes(
    tmp_path, monkeypatch, top, hosts, more, profile, cwd, title, people
):
    stock = pytest.importorskip("plugins.memory.honcho.client", reason=NEEDS_HERMES)
    from plugins.memory.honcho.session import HonchoSessionManager

    home, (user, other_id, key) = tmp_path / "root" / profile, people
    home.mkdir(parents=True, exist_ok=True)
    write(
        tmp_path / "root" / "honcho.json", top | more | {"hosts": hosts, "writeFrequency": "turn"}
    )
    monkeypatch.setenv("HERMES_HOME", str(home))
    repository = "/a/repo" if "repo" in cwd else None
    found_by_git = staticmethod(lambda _: repository and "repo")
    monkeypatch.setattr(stock.HonchoClientConfig, "_git_repo_name", found_by_git)
    theirs = stock.HonchoClientConfig.from_global_config()
    session = theirs.resolve_session_name(cwd, title, "20260101_ab", key) or "20260101_ab"
    manager = HonchoSessionManager(None, None, theirs, user, other_id)

    ours = read(home)
    labels = {"user_id_alt": other_id, "gateway_session_key": key}
    facts = {"user_id": user, "title": title, "cwd": cwd, "repository": repository}
    labels = {name: value for name, value in labels.items() if value}
    found = names_for(ours.options, Origin(session_id="20260101_ab", labels=labels, **facts))
    assert (ours.options.workspace, found.session, found.user, found.ai) == (
        theirs.workspace_id,
        manager._sanitize_id(session),
        manager._resolve_user_peer_id(session),
        manager._sanitize_id(theirs.ai_peer),
    )
    for peer in ("user", "ai"):
        for flag, value in getattr(ours, peer):
            assert value == getattr(theirs, f"{peer}_{flag}")
