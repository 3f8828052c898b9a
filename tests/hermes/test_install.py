import json
import shlex
import subprocess
import sys
import venv

import pytest
import yaml

from memspool import MemspoolError
from memspool.config.editing import update_yaml
from memspool.config.profile import Profile
from memspool.hermes import interpreter
from memspool.hermes.install import install, uninstall
from memspool.hermes.profiles import home_in_use

CONFIG = """\
# Mine
model:
    default: 'scripted'   # cheap
memory:
    # Who remembers
    provider: mem0   # for now
    memory_enabled: true

# The rest
toolsets:
- web
"""


def memory(home):
    return yaml.safe_load((home.path / "config.yaml").read_text())["memory"]


def remove(home):
    return uninstall(home.path, 60, force=False)


def test_install_says_what_it_changed_and_is_safe_to_repeat(home):
    home.write("config.yaml", CONFIG)
    said = home.run("hermes", "install").stdout
    assert "memory.provider to memspool" in said
    assert "recall_wait" in said
    text = (home.path / "config.yaml").read_text()
    assert text == CONFIG.replace("provider: mem0", "provider: memspool").replace(
        "true\n", "true\n    memspool:\n        provider: mem0\n"
    )
    assert "already" in "".join(install(home.path))
    assert (home.path / "config.yaml").read_text() == text


@pytest.mark.parametrize(
    ("config", "provider"),
    [
        (CONFIG, "mem0"),
        ("\ufeff" + CONFIG.replace("\n", "\r\n"), "mem0"),
        (CONFIG.replace("mem0", "Mem0"), "mem0"),
        ("memory: {provider: mem0, memspool: {recall_wait: 1}}\n", "mem0"),
        ("memory:\n  provider: holographic\n  memspool:\n    provider: mem0\n", "mem0"),
        ('memory:\n  provider: ""\n', "holographic"),
        ("model: scripted\n", "holographic"),
    ],
)
def test_uninstall_gives_back_the_same_file(home, config, provider):
    home.write("config.yaml", config)
    install(home.path)
    assert memory(home)["provider"] == "memspool"
    assert Profile.load(home.path).settings.provider == provider
    remove(home)
    assert (home.path / "config.yaml").read_bytes() == config.encode()
    assert not (home.path / "plugins" / "memspool").exists()
    assert "not installed" in "".join(remove(home))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("config.yaml", "memory: {provider: elsewhere}", "no adapter"),
        ("config.yaml", "memory: [", "not valid YAML"),
        ("config.yaml", "memory: {memspool: {recall_chars: lots}}", "recall_chars"),
        ("config.yaml", "base: &b {provider: mem0}\nmemory: *b\n", "by hand"),
        ("mem0.json", "{", "mem0.json"),
    ],
)
def test_what_cannot_be_taken_over_is_left_alone(home, name, text, cause):
    home.write("config.yaml", CONFIG)
    home.write(name, text)
    before = {path: path.read_bytes() for path in home.path.iterdir()}
    with pytest.raises(MemspoolError, match=cause):
        install(home.path)
    assert {path: path.read_bytes() for path in home.path.iterdir()} == before


@pytest.mark.parametrize("config", ["Memory:\n  Provider: mem0\n", "memory: {provider: Memspool}"])
def test_hermes_gets_the_letter_case_that_it_needs(home, config):
    home.write("config.yaml", config)
    install(home.path)
    assert memory(home)["provider"] == "memspool"


def test_the_profile_in_use_is_the_one_meant(make_home, monkeypatch):
    root, work = make_home("root"), make_home("root/profiles/work")
    monkeypatch.setenv("HERMES_HOME", str(root.path))
    assert home_in_use() == root.path
    root.write("active_profile", "work\n")
    assert home_in_use() == work.path


def test_a_later_choice_of_provider_stands(home):
    config = home.path / "config.yaml"
    home.write("config.yaml", CONFIG)
    install(home.path)
    update_yaml(config, {"memory.provider": "holographic"})  # as `hermes memory setup` does
    install(home.path)
    assert memory(home)["memspool"] == {"provider": "holographic"}

    update_yaml(config, {"memory.memspool.provider": "mem0"})  # as `memspool setup` does
    remove(home)
    assert memory(home) == {"provider": "mem0", "memory_enabled": True}


def test_memory_that_was_turned_off_and_on_goes_back_to_the_first_provider(home):
    home.write("config.yaml", CONFIG)
    install(home.path)
    update_yaml(home.path / "config.yaml", {"memory.provider": ""})
    install(home.path)
    remove(home)
    assert (home.path / "config.yaml").read_text() == CONFIG


def test_all_profiles_are_covered_even_if_one_fails(make_home):
    homes = [make_home(f"root{n}") for n in ("", "/profiles/bad", "/profiles/clone")]
    root, bad, clone = homes
    root.write("config.yaml", CONFIG)
    bad.write("config.yaml", "memory: [")
    clone.write("config.yaml", "memory:\n  provider: memspool\n  memspool:\n    provider: mem0\n")
    assert "bad" in clone.run("hermes", "install", "--all-profiles", code=1).stderr
    covered = [(home.path / "plugins/memspool/__init__.py").exists() for home in homes]
    assert covered == [True, False, True]
    remove(clone)
    assert memory(clone) == {"provider": "mem0"}


@pytest.mark.slow
def test_uninstall_drains_first_and_refuses_to_strand_work(home, mem0):
    settings = {"autostart": bool(home.database_url), "database_url": home.database_url}
    home.write("config.yaml", json.dumps({"memory": {"provider": "mem0", "memspool": settings}}))
    home.write("mem0.json", json.dumps({"host": mem0.url}))
    install(home.path)
    with mem0.outage():
        home.client().session("s").sync_turn("The shed key is blue", "Noted")
        assert "--force" in home.run("hermes", "uninstall", "--timeout", "1", code=1).stderr
    assert memory(home)["provider"] == "memspool"
    remove(home)
    assert mem0.texts() == ["The shed key is blue"]
    assert home.kinds() == ["sync_turn", "session_end"]
    assert home.client().status()["workers"] == []


@pytest.mark.sqlite
def test_uninstall_ends_a_session_whose_turn_no_worker_has_seen(home):
    install(home.configure(autostart=False).path)
    home.client().session("s").sync_turn("The shed key is blue", "Noted")
    uninstall(home.path, 30, force=False)
    assert home.kinds() == ["sync_turn", "session_end"]


class TestAnotherEnvironment:
    @pytest.fixture
    def python(self, tmp_path, monkeypatch):
        monkeypatch.delenv("PYTHONPATH", raising=False)
        venv.create(tmp_path / "its own")
        return tmp_path / "its own" / "bin" / "python"

    def script(self, path, text):
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    @pytest.mark.sqlite
    def test_install_changes_nothing_and_gives_the_cure(self, home, python, tmp_path):
        inner = f"#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''\n"
        inner = self.script(python.with_name("hermes"), inner)
        outer = self.script(tmp_path / "hermes", f'#!/usr/bin/env bash\nexec "{inner}" "$@"\n')
        said = home.run("hermes", "install", "--hermes", str(outer), code=1).stderr
        cure = shlex.split(said.splitlines()[-1])
        assert {str(python), "pip", "install"} <= set(cure)
        assert list(home.path.iterdir()) == []

    def test_this_environment_passes(self, tmp_path):
        verdict = interpreter.check(self.script(tmp_path / "hermes", f"#!{sys.executable}\n"))
        assert (verdict.environment.python, verdict.note) == (sys.executable, None)

    def test_the_shim_speaks_up_if_memspool_has_gone(self, home, python):
        install(home.path)
        shim = home.path / "plugins" / "memspool" / "__init__.py"
        program = f"import runpy; runpy.run_path({str(shim)!r})['register'](None)"
        done = subprocess.run([python, "-c", program], capture_output=True, text=True, check=False)
        assert "Memspool is off" in done.stderr
