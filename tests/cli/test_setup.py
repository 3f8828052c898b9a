"""`memspool providers`, `memspool setup`, and a provider from another package."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from memspool import SettingsError
from memspool.cli.questions import answers_to, parse_settings
from memspool.config.settings import BUILT_IN_PROVIDERS
from memspool.errors import InvalidInput
from memspool.providers import Question
from memspool.providers.registry import provider_class
from support.terminal import Terminal

EXAMPLE = Path(__file__).parents[2] / "examples" / "notebook"


@pytest.mark.slow
def test_setup_without_prompts_saves_and_checks(home, mem0):
    mem0.key = "the-right-key-0123"
    home.write("config.yaml", "# Mine\nmemory:\n  provider: elsewhere\n")
    command = ["setup", "mem0", "--set", "mode=server", "--set", f"host={mem0.url}", "--set"]
    refused = home.run(*command, "api_key=a-wrong-key-0123", code=1)
    assert "401" in refused.stderr
    assert "a-wrong-key" not in refused.stdout + refused.stderr
    assert not (home.path / ".env").exists()
    assert "No stack is running" in home.run("down").stdout  # it would keep this environment

    assert "it answers" in home.run(*command, "api_key=-", typed=f"{mem0.key}\n").stdout
    assert (home.path / ".env").read_text() == f"MEM0_API_KEY={mem0.key}\n"
    assert (home.path / ".env").stat().st_mode & 0o777 == 0o600
    assert mem0.key not in (home.path / "mem0.json").read_text()
    config = (home.path / "config.yaml").read_text()
    assert config.startswith("# Mine\n")
    assert yaml.safe_load(config)["memory"]["memspool"] == {"provider": "mem0"}
    assert mem0.texts() == []


@pytest.mark.slow
def test_a_failed_setup_leaves_what_worked(home, mem0):
    mem0.key = "the-right-key-0123"
    home.use_mem0(mem0).write(".env", f"MEM0_API_KEY={mem0.key}\r\n")
    files = {path: path.read_bytes() for path in home.path.iterdir()}
    for wrong in (["mem0", "--set", "api_key="], ["openviking", "--set", "endpoint=no url"]):
        assert "Nothing was changed" in home.run("setup", *wrong, code=1).stderr
        assert {path: path.read_bytes() for path in files} == files

    elsewhere = ["--set", "mode=local_external", "--set", f"api_url={mem0.url}"]
    assert "not active" in home.run("setup", "hindsight", *elsewhere, code=1).stderr
    assert (home.path / "hindsight" / "config.json").exists()
    assert home.client().status()["provider"] == "mem0"


@pytest.mark.slow
def test_setup_asks_on_a_terminal(home):
    command = [sys.executable, "-m", "memspool", "setup", "--home", str(home.path)]
    with Terminal(command) as terminal:
        terminal.wait_for("[holographic]")
        terminal.type("nothing", "Choose one")
        terminal.type("", "file")
        terminal.type("facts.db", "Draw facts")
        terminal.type("Yes", "it answers")
    config = yaml.safe_load((home.path / "config.yaml").read_text())
    assert config["plugins"]["hermes-memory-store"] == {"db_path": "facts.db", "auto_extract": True}
    assert (home.path / "facts.db").exists()


QUESTIONS = [
    Question(key="mode", prompt="", default="cloud", choices=("cloud", "local")),
    Question(key="url", prompt="", required=True, when=lambda a: a["mode"] == "local"),
    Question(key="key", prompt="", default="present", secret=True, required=True),
]


def test_present_values_are_kept_and_a_present_key_is_not_written_again():
    assert answers_to(QUESTIONS, {}, asking=False) == {"mode": "cloud"}


def test_an_answer_that_cannot_be_emptied_says_so(capsys):
    assert answers_to(QUESTIONS, {"key": ""}, asking=False) == {"mode": "cloud"}
    assert "key cannot be empty" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (["mode=Local"], "--set url=VALUE"),
        (["mode=other"], "one of: cloud, local"),
        (["url=x"], "does not apply with mode=cloud"),
        (["colour=x"], "there are: mode, url, key"),
        (["sk-a-key-by-mistake"], "KEY=VALUE$"),
    ],
)
def test_a_wrong_answer_is_named(given, cause):
    with pytest.raises(InvalidInput, match=cause):
        answers_to(QUESTIONS, parse_settings(given), asking=False)


class TestAnotherPackage:
    @pytest.fixture(autouse=True)
    def _installed(self, tmp_path, monkeypatch):
        """As pip would leave the example, and a package that is broken."""
        project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
        [(group, points)] = project["entry-points"].items()
        info = tmp_path / "site" / "memspool_notebook-0.1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: 0.1.0\n")
        lines = [f"{k} = {v}" for k, v in {**points, "broken": "no_such_module:X"}.items()]
        (info / "entry_points.txt").write_text("\n".join([f"[{group}]", *lines]))
        monkeypatch.setenv("PYTHONPATH", f"{info.parent}:{EXAMPLE}", prepend=os.pathsep)
        monkeypatch.syspath_prepend(info.parent)

    def test_it_is_compared_with_ours(self, home):
        rows = {row["name"]: row for row in json.loads(home.run("providers", "--json").stdout)}
        assert "no_such_module" in rows.pop("broken")["error"]
        assert list(rows) == [*BUILT_IN_PROVIDERS, "notebook"]
        for row in rows.values():
            assert all(row[key] for key in ("storage", "cost", "needs", "tools", "guarantee"))
        assert [name for name, row in rows.items() if row["active"]] == ["holographic"]
        assert "note_write, note_find" in home.run("providers").stdout

    @pytest.mark.slow
    def test_a_real_worker_delivers_to_it(self, home):
        home.run("setup", "notebook")
        home.run("tool", "note_write", '{"text": "The shed key is blue"}')
        assert [note.read_text() for note in home.path.glob("notebook/*")] == [
            "The shed key is blue"
        ]

    @pytest.mark.slow
    def test_it_runs_the_contract_suite(self):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        done = subprocess.run(command, cwd=EXAMPLE, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout

    def test_a_broken_one_is_named(self):
        with pytest.raises(SettingsError, match="'broken' cannot be imported"):
            provider_class("broken")
