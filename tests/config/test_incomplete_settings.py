"""An empty, missing or half-written settings file never changes where memory goes."""

import json

import pytest
from typer.testing import CliRunner

from memspool import Client, SettingsError
from memspool.cli import app
from memspool.config.profile import Profile
from memspool.hermes.install import install, uninstall
from memspool.providers.registry import active_provider
from memspool.testing.bench import Bench

KEY = "m0-" + "a1B2" * 8


def causes(client):
    return " ".join(f"{p['cause']} {p['cure']}" for p in client.status()["problems"])


def record_of(home):
    return home.path / "memspool" / "last-settings.json"


def say(client, words):
    client.session(words).sync_turn(words, "Noted")


@pytest.fixture
def platform(make_mem0, monkeypatch):
    """Stands for Mem0's own service, which a self-hosted user's turns must never reach."""
    fake = make_mem0()
    monkeypatch.setenv("MEM0_PLATFORM_URL", fake.url)
    monkeypatch.setenv("MEM0_API_KEY", KEY)
    return fake


@pytest.mark.parametrize("content", [b"", None, b"memory:\n  memspool:\n"])
@pytest.mark.parametrize("name", ["config.yaml", "mem0.json"])
def test_running_programs_keep_delivering(platform, bench, mem0, name, content):
    say(bench.client, "before")
    assert bench.drain()
    path = bench.home.path / name
    whole = path.read_bytes()
    if content is None:
        path.unlink()
    else:
        path.write_bytes(content if name == "config.yaml" else b" \n" * bool(content))
    say(bench.client, "during")
    assert bench.drain()
    assert mem0.texts() == ["before", "during"]
    assert not bench.client.status()["healthy"]
    assert str(path) in causes(bench.client)
    assert "the former settings are kept" in causes(bench.client)
    path.write_bytes(whole)
    assert bench.client.status()["healthy"]
    assert (platform.requests, bench.home.store.exists()) == ([], False)


@pytest.mark.sqlite
@pytest.mark.parametrize("name", ["config.yaml", "mem0.json"])
def test_programs_that_start_meanwhile(platform, home, mem0, name):
    home.use_mem0(mem0).configure(autostart=False, profile="work", database_url="sqlite:///j.db")
    home.client()
    whole = (home.path / name).read_bytes()
    (home.path / name).write_bytes(b"")
    late = Bench(home.path)
    try:
        say(late.client, "during")
        late.sweep()
        assert "the former settings are kept" in causes(late.client)
        (home.path / name).write_bytes(whole)
        assert late.drain()
        assert late.client.status()["profile"] == "work"
    finally:
        late.close()
    assert (mem0.texts(), platform.requests) == (["during"], [])
    assert not home.journal.exists()


CONFIG = """\
model: some
memory:
  provider: memspool
  memspool:
    autostart: false
    provider: mem0
    isolate_users: true
    database_url: sqlite:///elsewhere/j.db
    profile: ${AGENT}
"""
ENV = 'AGENT="work"\nMEM0_USER_ID=sam\nMEM0_HOST=http://127.0.0.1:21599\nMEM0_API_KEY=' + KEY + "\n"


@pytest.mark.parametrize("name", ["config.yaml", ".env"])
def test_no_prefix_of_a_file_gives_another_destination(home, name):
    def destination(profile, provider):
        return profile.identity, profile.settings.isolate_users, provider.store(), provider.secrets

    home.write("config.yaml", CONFIG)
    home.write(".env", ENV)
    running = home.client()._runtime
    expected = destination(running.profile, running.provider)
    whole, usable = (home.path / name).read_bytes(), []
    for length in range(len(whole) + 1):
        home.write(name, whole[:length])
        running.refresh()
        assert destination(running.profile, running.provider) == expected, whole[:length]
        assert not running.outdated, whole[:length]
        try:
            profile = Profile.load(home.path)
            usable.append(destination(profile, active_provider(profile)))
        except SettingsError:
            continue
    assert usable == [expected] * 2  # with and without the last line break


@pytest.mark.parametrize(
    ("provider", "name", "settings"),
    [
        ("hindsight", "hindsight/config.json", {"bank_id": "mine"}),
        ("honcho", "honcho.json", {"baseUrl": "http://127.0.0.1:21599"}),
        ("memori", "memori.json", {"entityId": "sam"}),
        ("supermemory", "supermemory.json", {"auto_capture": False}),
    ],
)
def test_the_files_of_other_providers(home, provider, name, settings):
    (home.path / name).parent.mkdir(exist_ok=True)
    home.write(name, json.dumps(settings))
    first = home.configure(provider=provider, autostart=False).client()._runtime.provider
    home.write(name, "")
    with pytest.raises(SettingsError, match=f"{name} is gone or cut short"):
        active_provider(Profile.load(home.path))
    assert home.client()._runtime.provider.captures == first.captures


def test_a_variable_in_one_process_does_not_hide_a_loss_from_another(home, monkeypatch):
    home.configure(autostart=False).write(".env", "MEMSPOOL_PROVIDER=mem0\nMEM0_USER_ID=sam\n")
    home.client()
    home.write(".env", "")
    with monkeypatch.context() as like_hermes:
        like_hermes.setenv("MEMSPOOL_PROVIDER", "mem0")
        like_hermes.setenv("MEM0_USER_ID", "sam")
        home.client()
    assert home.client().status()["provider"] == "mem0"


@pytest.mark.sqlite
def test_no_key_is_recorded_and_a_lost_password_refuses_a_new_client(home):
    url = "postgresql://agent:hunter2hunter2@127.0.0.1:21598/memspool"
    home.write(".env", f"MEMSPOOL_PROVIDER=mem0\nMEM0_API_KEY={KEY}\nMEMSPOOL_DATABASE_URL={url}\n")
    pytest.importorskip("psycopg", reason="needs the extra `postgres`")
    home.client()
    assert not any(secret in record_of(home).read_text() for secret in (KEY, "hunter2"))
    home.write(".env", "")
    with pytest.raises(SettingsError, match="is gone or cut short"):
        Client(home.path)
    assert not home.journal.exists()


def test_edits_that_are_meant_take_effect(bench, make_mem0):
    home, other = bench.home, make_mem0()
    home.configure(recall_chars=5).write(".env", "MEM0_RERANK=true\n")
    say(bench.client, "first")
    assert bench.drain()
    home.configure(recall_chars=None).write(".env", "")
    assert causes(bench.client) == ""
    home.write("mem0.json", json.dumps({"host": other.url}))
    say(bench.client, "second")
    assert bench.drain()
    assert other.texts() == ["second"]
    assert home.configure(provider="holographic").client().status()["provider"] == "holographic"


def test_a_key_may_move_from_the_file_to_the_environment(bench, monkeypatch):
    bench.home.write(".env", f"MODEL=some\nMEM0_API_KEY={KEY}\n")
    assert causes(bench.client) == ""
    bench.home.write(".env", "MODEL=some\n")
    monkeypatch.setenv("MEM0_API_KEY", f"another-{KEY}")
    assert "MEM0_API_KEY is gone" in causes(bench.home.client())
    monkeypatch.setenv("MEM0_API_KEY", KEY)
    assert causes(bench.home.client()) == ""


def test_a_removal_is_confirmed_as_status_and_doctor_say(bench):
    home = bench.home.configure(provider=None)
    assert f"delete {record_of(home)}" in causes(bench.client).replace("Delete", "delete")
    doctor = CliRunner().invoke(app, ["doctor", "--json", "--home", str(home.path)])
    assert f"delete {record_of(home)}" in json.loads(doctor.stdout)["findings"][0]["message"]
    bench.due()
    record_of(home).unlink()
    bench.due()
    assert bench.context.profile.settings.provider == "holographic"
    assert (bench.client.status()["provider"], causes(bench.client)) == ("holographic", "")


@pytest.mark.parametrize("name", ["holographic", "mem0"])
def test_switch_confirms_the_provider(bench, name):
    bench.home.configure(provider=None)
    bench.home.client().switch(name)
    assert (bench.client.status()["provider"], causes(bench.client)) == (name, "")


@pytest.mark.sqlite
def test_commands_do_not_build_on_a_file_that_is_being_written(home):
    client = home.configure(autostart=False, profile="work").client()
    home.write("config.yaml", "")
    for command in (lambda: client.switch("none"), lambda: install(home.path)):
        with pytest.raises(SettingsError, match="profile is gone or cut short"):
            command()
    assert (home.path / "config.yaml").read_text() == ""


def test_setup_confirms_what_it_writes(platform, bench):
    bench.home.write("mem0.json", "")
    arguments = ["setup", "mem0", "--yes", "--no-check", "--home", str(bench.home.path)]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert causes(bench.client) == ""


@pytest.mark.sqlite
def test_uninstall_confirms_what_it_removes(home, mem0):
    home.write("config.yaml", "memory: {provider: mem0, memspool: {autostart: false}}\n")
    install(home.path)
    client = home.client()
    home.write(
        "config.yaml", "memory: {provider: '', memspool: {provider: mem0, autostart: false}}\n"
    )
    uninstall(home.path, 5, force=False)
    assert (client.status()["provider"], causes(client)) == ("holographic", "")
