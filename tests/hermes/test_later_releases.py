"""Imitates, on Hermes 0.19, what the source of its later releases does."""

import json
import runpy
import shlex
import shutil
import sys
import venv

import pytest
import yaml

from memspool.config.editing import update_yaml
from memspool.config.profile import Profile
from memspool.hermes.install import install
from memspool.history.masked import MaskedTexts
from support.command import run

ORIGINAL = "Ring +14155552671 about the boiler"


@pytest.fixture
def home(home):
    return home.configure(autostart=False)


def mask(text):
    from agent.redact import redact_sensitive_text

    masked = redact_sensitive_text(text, force=True)
    assert masked != text
    return masked


@pytest.mark.sqlite
def test_a_launcher_is_accepted_and_the_plugin_declares_its_source(home, tmp_path):
    venv.create(tmp_path / "bare")
    script = "import sys\nimport hermes_bootstrap\nfrom hermes_cli.main import main\nmain()"
    command = shlex.join([str(tmp_path / "bare/bin/python"), "-I", "-c", script])
    (launcher := tmp_path / "hermes").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    said = run(home, "hermes", "install", "--hermes", str(launcher)).stdout
    assert "through Memspool" in said
    assert "hermes memory setup memspool" in said
    assert "pip" not in said
    manifest = yaml.safe_load((home.path / "plugins/memspool/plugin.yaml").read_text())
    [requirement] = manifest["python_dependencies"]
    assert " @ file:///" in requirement


@pytest.mark.slow
def test_a_bare_python_that_adds_its_packages_delivers(home, mem0, make_hermes, tmp_path):
    venv.create(tmp_path / "bare")
    script = f"import sys; sys.path += {sys.path!r}; from hermes_cli.main import main; main()"
    command = shlex.join([str(tmp_path / "bare/bin/python"), "-I", "-c", script])
    (launcher := tmp_path / "hermes").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    launcher.chmod(0o755)
    hermes = make_hermes(home.use_mem0(mem0).configure(autostart=True), program=launcher)
    hermes.run("-z", "The shed key is blue")
    hermes.run("memspool", "flush", "--timeout", "90")
    assert mem0.texts() == ["The shed key is blue"]


def test_a_masked_entry_is_mirrored_once_and_only_masked(bench, home, mem0, start):
    (home.path / "memories").mkdir()
    manager = start(home)
    for action, entries in (("add", ORIGINAL), ("remove", "")):
        home.write("memories/USER.md", entries)
        previous = {"previous_content": mask(ORIGINAL)} if action == "remove" else {}
        manager.on_memory_write(action, "user", entries and mask(entries), previous)
        manager.on_session_end([])
        update_yaml(home.path / "config.yaml", {"memory.provider": ""})
        start(home).on_session_end([])
        assert bench.drain()
        assert mem0.texts() == [mask(ORIGINAL)] * bool(entries)
    assert mem0.said() == [mask(ORIGINAL)]


def test_a_masked_turn_is_known_to_an_import_and_to_undo(home, start, chat):
    manager = start(home)
    chat.say("s", "The cat is called Miso", manager)
    chat.say("s", ORIGINAL, manager, masked=mask(ORIGINAL))
    report = home.client().import_history(home.path / "state.db")
    assert (report["turns"], report["known"]) == (0, 2)
    assert "boiler" in start(home, "next").prefetch_all("Who knows about the boiler?")
    chat.state.rewind_to_message("s", 3)
    manager.on_session_switch("s", rewound=True)
    context = start(home, "last").prefetch_all("What of the cat and the boiler?")
    assert "Miso" in context
    assert "boiler" not in context


@pytest.mark.parametrize(
    ("masked", "original", "same"),
    [
        ("Use ghp_ab...wxyz today", "Use ghp_abcdefghijklmnopqrstuvwxyz today", True),
        ("Use ghp_ab...wxyz today", "Use [redacted] today", True),
        ("Key: [REDACTED PRIVATE KEY]", "Key: [redacted]", True),
        ("Ring +141****2671", "Ring +14155559999", False),
        ("Ring +141****2671 today", "Ring +14155552671 tomorrow", False),
        ("wait...what now", "so now", False),
    ],
)
def test_a_mask_stands_only_for_what_it_could_have_hidden(masked, original, same):
    assert MaskedTexts([masked]).form_of(original) == (masked if same else original)


def test_a_cloned_profile_gets_the_plugin_and_a_renamed_one_keeps_its_past(make_home, home, start):
    kind = type(start(home).plugin)
    work = make_home("home/profiles/work")
    shutil.copy(home.path / "config.yaml", work.path)
    kind().on_profile_created("work", str(work.path))
    assert (work.path / "plugins/memspool/__init__.py").exists()
    with work.client() as client:
        client.session("s").sync_turn("The cat is called Miso", "Nice")
    work.path = work.path.rename(work.path.with_name("office"))
    kind().on_profile_renamed("work", "office", str(work.path))
    assert "Miso" in start(work, "next").prefetch_all("What is the cat called?")


def test_the_dashboards_panel(home, start, monkeypatch):
    from plugins.memory import config_schema

    plugin, config = start(home).plugin, home.path / "config.yaml"
    file = str(home.path / "plugins/memspool/config_schema.py")
    assert "CONFIG_SCHEMA" not in runpy.run_path(file)
    monkeypatch.setattr(config_schema, "STORAGE_PROVIDER", "provider", raising=False)
    fields = {field.key for field in runpy.run_path(file)["CONFIG_SCHEMA"].fields}

    before = config.read_text()
    for wrong in ({"recall_chars": -5}, {"provider": "mem0"}):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            plugin.write_config_fields(wrong, str(home.path))
    assert config.read_text() == before
    plugin.write_config_fields({"recall_chars": 900, "recall_wait": 1.5}, str(home.path))
    plugin.write_config_fields({"recall_wait": None}, str(home.path))
    shown = plugin.read_config_fields(str(home.path))
    assert (shown["values"], set(shown["placeholders"])) == ({"recall_chars": 900}, fields)
    assert Profile.load(home.path).settings.recall_chars == 900


def test_a_bots_words_do_not_pass_for_the_users(home, start):
    plugin = start(home, platform="slack", user_id="u1", chat_type="group", chat_id="g").plugin
    plugin.on_turn_start(1, "The deploy is on Friday", author_name="Builder", author_is_bot=True)
    plugin.sync_turn("The deploy is on Friday", "Noted")
    asker = start(home, "t", platform="slack", user_id="u1", chat_type="group", chat_id="g")
    assert "Builder, a bot" in asker.prefetch_all("When is the deploy?")
    [(origin,)] = home.sql("SELECT origin FROM events WHERE kind = 'sync_turn'")
    assert json.loads(origin)["user_id"] == "bot"


def test_a_notice_names_a_command_that_exists_under_isolation(home):
    from memspool.hermes.trouble import Trouble

    install(home.path)
    update_yaml(home.path / "config.yaml", {"plugins.isolation": "host"})
    assert "Run `memspool status --home " in Trouble("x").notice(home.path, with_cause=False)
