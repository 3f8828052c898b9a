"""Memspool stays in Hermes's environment, whichever program manages that."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import memspool
from memspool.config import installation
from memspool.config.installation import Environment
from memspool.hermes import shim_files
from memspool.hermes.install import install
from support.hermes import Hermes

UV_CACHE = os.environ.get("UV_CACHE_DIR", str(Path.home() / ".cache" / "uv"))
OURS = "memspool[semantic] @ file:///a%20clone"
RECEIPT = """
[tool]
requirements = [
    { name = "hermes-agent", extras = ["mcp"], specifier = ">=0.19" },
    { name = "other", git = "https://example.invalid/other?branch=dev" },
]
python = "3.12"
entrypoints = [{ name = "hermes", install-path = "/bin/hermes", from = "hermes-agent" }]
"""
PIPX = json.dumps({"main_package": {"package": "hermes-agent"}, "injected_packages": {}})


@pytest.fixture
def environment(tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "_direct_url", lambda: {"url": "file:///a%20clone"})
    (tmp_path / "hermes-agent/lib/python3.12/site-packages").mkdir(parents=True)
    return Environment(str(tmp_path / "hermes-agent/bin/python"))


def test_each_kind_of_environment_gets_its_own_command(environment):
    def command():
        return shlex.split(environment.command(["semantic"]))

    assert command() == [environment.python, "-m", "pip", "install", OURS]
    assert environment.keeps_memspool()
    (environment.prefix / "pipx_metadata.json").write_text(PIPX)
    assert command() == ["pipx", "inject", "--force", "hermes-agent", OURS]
    assert not environment.keeps_memspool()
    (environment.prefix / "uv-receipt.toml").write_text(RECEIPT)
    assert command() == [
        *("uv", "tool", "install", "--python", "3.12", "hermes-agent[mcp]>=0.19"),
        *("--with", "other @ git+https://example.invalid/other@dev", "--with", OURS),
    ]
    assert not environment.keeps_memspool()


def test_nothing_fetches_memspool_by_its_bare_name(environment, monkeypatch):
    monkeypatch.setattr(installation, "_direct_url", dict)
    assert installation.requirement() is None
    assert shlex.split(environment.command())[-1].startswith("/")
    root = Path(__file__).parents[2]
    files = [root / "README.md", root / "CONTRIBUTING.md", *root.glob("docs/**/*.md")]
    files += [*root.glob("examples/**/*.py"), *Path(memspool.__file__).parent.rglob("*.py")]
    bare = re.compile(r"""(?:pip3?|pipx|tool) install +['"]?memspool(?![\w\[\],-]* @)""")
    assert [file for file in files if bare.search(file.read_text())] == []


def test_status_says_when_the_package_or_the_plugin_has_gone(home, offline, environment):
    def problems():
        return " ".join(f"{p['cause']} {p['cure']}" for p in offline.status()["problems"])

    install(home.path)
    packages = environment.prefix / "lib/python3.12/site-packages"
    for name in ("hermes_agent-0.19.0.dist-info", "memspool-1.dist-info"):
        (packages / name).mkdir()
    shim_files.note_python(home.path, environment)
    assert problems() == ""
    (packages / "memspool-1.dist-info").rmdir()
    assert re.search("Memspool has gone from .* pip install .*a%20clone", problems())
    if not home.database_url:
        shutil.rmtree(home.path / "plugins")
        assert re.search("plugin is missing .* `memspool hermes install", problems())


@pytest.mark.slow
@pytest.mark.sqlite
@pytest.mark.timeout(600)
def test_memspool_outlasts_an_upgrade_of_hermes_by_uv_tool(
    home, model, mem0, tmp_path, monkeypatch
):
    if not (uv := shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")):
        pytest.skip("needs uv (pip install uv)")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PATH", f"{Path(uv).parent}{os.pathsep}{os.environ['PATH']}")
    places = {"CACHE_DIR": UV_CACHE, "TOOL_DIR": tmp_path / "uv tools", "TOOL_BIN_DIR": tmp_path}
    for name, value in (places | {"PYTHON_DOWNLOADS": "never", "SYSTEM_CERTS": "1"}).items():
        monkeypatch.setenv(f"UV_{name}", str(value))
    tool = Environment(str(tmp_path / "uv tools/hermes-agent/bin/python"))
    hermes = Hermes(home.use_mem0(mem0), model, program=str(tmp_path / "hermes"))

    def sh(*command):
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode and "Failed to fetch" in done.stderr:
            pytest.skip("needs a package index that has hermes-agent")
        assert done.returncode == 0, done.stderr
        return done.stderr

    def upgrade(*options):
        """Go back to an earlier Hermes, and have uv upgrade that to 0.19.0."""
        sh("uv", "pip", "install", "--python", tool.python, "--no-deps", "hermes-agent<0.19")
        said = sh("uv", "tool", "upgrade", *options, "hermes-agent")
        assert re.search(r"hermes-agent v0\.18\S* -> v0\.19\.0", said)

    def install_command(code):
        done = home.run("hermes", "install", "--hermes", hermes.program, code=code)
        return shlex.split((done.stdout + done.stderr).strip().splitlines()[-1])

    sh("uv", "tool", "install", "--python", sys.executable, "hermes-agent<=0.19.0")
    command = install_command(code=1)

    # Put there behind uv's back, it is warned of, removed by the upgrade, and its loss is reported.
    sh("uv", "pip", "install", "--python", tool.python, command[-1])
    assert install_command(code=0) == command
    upgrade()
    [problem] = home.client().status()["problems"]
    assert shlex.join(command) in problem["cure"]

    sh(*command)
    upgrade("--reinstall")  # of every package
    hermes.run("-z", "The cat is called Miso")
    hermes.run("-z", "What is the cat called?")
    assert "The cat is called Miso" in hermes.recalled()
    assert json.loads(hermes.run("memspool", "flush", "--json"))["healthy"]
    assert "The cat is called Miso" in mem0.texts()
