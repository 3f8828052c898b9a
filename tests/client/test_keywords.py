"""Settings by keyword override files and variables, reach the worker, and keep profiles apart."""

import asyncio
import json
from contextlib import closing

import psutil
import pytest

from memspool import AsyncClient, Client, SettingsError
from memspool.config.profile import Profile
from memspool.config.settings import BUILT_IN_PROVIDERS
from memspool.providers.registry import load_provider

KEY = "k3y-given-by-keyword-only"


def client_of(home, **keywords):
    return closing(Client(home.path, **keywords))


def on_mem0(fake, **more):
    return {"provider": "mem0", "provider_settings": {"host": fake.url, "api_key": fake.key}} | more


def test_keywords_override_files_and_variables(home, monkeypatch):
    home.configure(autostart=False, provider="mem0", recall_chars="many")
    monkeypatch.setenv("MEMSPOOL_PROVIDER", "honcho")

    async def status():
        async with AsyncClient(home.path, provider="Holographic", recall_chars=9) as client:
            await client.session("s").sync_turn("Hello", "Hi")
            return await client.status()

    shown = asyncio.run(status())
    assert (shown["profile"], shown["provider"], shown["pending"]) == ("default", "holographic", 1)
    assert not (home.path / "memspool" / "clients").exists()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"recal_chars": 1}, "recal_chars is not a setting; did you mean recall_chars?"),
        ({"provider_setting": {}}, "did you mean provider_settings?"),
        ({"write_concurrency": 257}, "write_concurrency should be less than or equal to 256"),
        ({"profile": " "}, "profile is empty"),
        ({"profile": object()}, "profile should be text"),
        ({"provider_settings": "host"}, "should be a dict"),
        ({"provider": "none", "provider_settings": {"host": "x"}}, "the provider is none"),
        ({"provider": "mem0", "provider_settings": {"hots": KEY}}, "did you mean host?"),
        ({"profile": "a", "provider_settings": {"hrr_dim": KEY}}, "provider_settings: hrr_dim"),
    ],
)
def test_a_wrong_keyword_is_named_and_creates_nothing(tmp_path, keywords, message):
    with pytest.raises(SettingsError) as raised:
        Client(tmp_path / "new", **keywords)
    assert message in str(raised.value)
    assert KEY not in str(raised.value)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("name", sorted(set(BUILT_IN_PROVIDERS) - {"byterover", "holographic"}))
def test_each_providers_key_overrides_its_files(home, name):
    home.write(".env", f"{name.upper()}_API_KEY=the-key-in-the-files\n")
    (home.path / "hindsight").mkdir()
    for file in ("hindsight/config.json", "honcho.json", "memori.json"):
        home.write(file, json.dumps({"apiKey": "the-key-in-the-files"}))
    keywords = {"provider": name, "provider_settings": {"api_key": KEY}, "profile": "shop"}
    with client_of(home, autostart=False, **keywords) as client:
        assert KEY in client._runtime.provider.secrets


@pytest.mark.sqlite
def test_one_profile_has_one_destination(home, make_mem0):
    home.configure(autostart=False)
    first, second = make_mem0(), make_mem0()
    with client_of(home, **on_mem0(first)) as client, client_of(home, **on_mem0(first)):
        with pytest.raises(SettingsError, match="a profile of its own"):
            Client(home.path, **on_mem0(second))
        with pytest.raises(SettingsError, match="set by keywords"):
            client.switch("holographic")
    with pytest.raises(SettingsError, match="last given by keyword"):  # as for `memspool up`
        load_provider(Profile.load(home.path), "mem0")
    Client(home.path, **on_mem0(second)).close()
    home.write("config.yaml", "memory: {provider: memspool, memspool: {autostart: false}}")
    with pytest.raises(SettingsError, match="Hermes's memory"):
        Client(home.path, **on_mem0(first))


@pytest.mark.slow
@pytest.mark.sqlite
def test_profiles_in_one_home_deliver_apart_and_no_key_is_written(home, mem0, without_redis):
    mem0.key = KEY
    with (
        client_of(home, **on_mem0(mem0, profile="shop")) as shop,
        client_of(home, profile="blog") as blog,
    ):
        for client, fact in ((shop, "The shop opens at nine"), (blog, "The blog opens in May")):
            client.session("s", "ada").mirror("add", "memory", fact)
        assert shop.flush(90)
        assert blog.flush(90)
        assert mem0.texts() == ["The shop opens at nine"]
        assert [m["text"] for m in blog.memories("ada")] == ["The blog opens in May"]
        assert "shop" not in blog.session("t", "ada").prefetch("When does the shop open?")
        assert not home.private_store.exists()
        worker = psutil.Process(shop.status()["workers"][0]["pid"])
        assert KEY not in str([worker.cmdline(), worker.parent().cmdline()])
        inner = shop._runtime.profile.home

    mem0.key = f"{KEY}-rotated"
    with client_of(home, **on_mem0(mem0, profile="shop")) as shop:
        shop.session("s", "ada").sync_turn("We close at five", "Noted")
        assert shop.flush(90)
    assert "We close at five" in mem0.said()
    with closing(Client(inner)) as as_a_command:
        assert [each["id"] for each in as_a_command.sessions("ada")] == ["s"]
    home.close()
    assert not [p for p in psutil.process_iter(["cmdline"]) if str(home.path) in str(p.info)]
    files = (path for path in home.path.rglob("*") if path.is_file())
    assert not [path for path in files if KEY.encode() in path.read_bytes()]
