import json
import re
import shlex
import shutil
import socket
import subprocess
import sys

import pytest

from memspool.cli import doctor as command
from memspool.hermes import interpreter
from memspool.hermes.install import install
from support.command import run

KEY = "k3y-" + "aB3dE5gH7j" * 3
CHECKS = "settings journal broker workers provider queue recall users files profiles hermes"


@pytest.fixture(autouse=True)
def _no_probe_of_hermes(request, monkeypatch):
    """It takes a second, so only the test of it makes one."""
    if "cannot_import" not in request.node.name:
        monkeypatch.setattr(
            interpreter, "check", lambda hermes: interpreter.Verdict(note="Not checked.")
        )


@pytest.fixture
def closed_port():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield unheard.getsockname()[1]


def doctor(home, *arguments, code=0):
    """The problems and warnings, by check."""
    if home.database_url:
        (home.path / "config.yaml").chmod(0o600)
    said = run(home, "doctor", "--json", *arguments, code=code)
    report = json.loads(said.stdout)
    assert report["healthy"] == (code == 0)
    assert KEY not in said.stdout + said.stderr
    assert " ".join(dict.fromkeys(each["check"] for each in report["findings"])) == CHECKS
    found = {}
    for each in report["findings"]:
        assert bool(each["cure"]) == (each["level"] in ("problem", "warning"))
        if each["cure"]:
            text = f"{each['level']}: {each['message']} {each['cure']}\n"
            found[each["check"]] = found.get(each["check"], "") + text
    return found


def files_in(path):
    return {file: file.is_file() and file.read_bytes() for file in path.rglob("*")}


def test_a_new_home_is_well_and_stays_as_it_is(home):
    before = files_in(home.path), home.state_bytes()
    assert doctor(home) == {}
    assert "Problems: 0" in run(home, "doctor").stdout
    assert (files_in(home.path), home.state_bytes()) == before


@pytest.mark.sqlite
def test_it_neither_delivers_nor_adopts_a_copy(home, make_home, mem0):
    with home.use_mem0(mem0).configure(autostart=False).client() as client:
        client.session("s").sync_turn("Hello", "x")
    copy = make_home("copy")
    shutil.copytree(home.path, copy.path, dirs_exist_ok=True)
    before = home.state_bytes(), copy.state_bytes()
    assert "no worker is running" in doctor(home, code=1)["workers"]
    assert "copied here" in run(copy, "doctor").stdout
    assert (home.state_bytes(), copy.state_bytes()) == before
    assert mem0.requests
    assert mem0.texts() == []


@pytest.mark.parametrize("by_a_worker", [True, pytest.param(False, marks=pytest.mark.sqlite)])
def test_a_wrong_key_is_found_and_not_printed(bench, home, mem0, by_a_worker):
    home.use_mem0(mem0, api_key=KEY)
    (home.path / "mem0.json").chmod(0o600)
    if by_a_worker:
        bench.serve()
    mem0.fault = lambda request: 401
    assert re.search("401. Check .*MEM0_API_KEY", doctor(home, code=1)["provider"])
    mem0.fault = lambda request: None
    assert ("answers a worker" in run(home, "doctor").stdout) == by_a_worker


@pytest.mark.sqlite
def test_a_provider_that_hangs(bench, home, mem0):
    mem0.fault = lambda request: mem0.hang()
    assert "no answer within 1 s" in doctor(home, "--timeout", "1", code=1)["provider"]


def test_no_failed_check_hides_another(bench, home, mem0, closed_port, monkeypatch):
    mem0.fail(422)
    bench.client.session("s").sync_turn("Hello", "x")
    bench.drain()
    home.configure(lease_seconds="soon", redis_url=f"redis://:{KEY}@127.0.0.1:{closed_port}")
    home.write(".env", f"OPENAI_API_KEY={KEY}")
    (home.path / ".env").chmod(0o644)
    monkeypatch.setitem(command._CHECKS, "profiles", lambda context: 1 / 0)
    found = doctor(home, code=1)
    assert "lease_seconds" in found["settings"]
    assert "Connection refused" in found["broker"]
    assert "Dead letters: 1" in found["queue"]
    assert ".env holds keys" in found["files"]
    assert "ZeroDivisionError" in found["profiles"]


@pytest.mark.sqlite
@pytest.mark.parametrize("place", [0, 40_960])
def test_a_damaged_journal(offline, home, place):
    offline.session("s").sync_turn("Hello", "x")
    offline.close()
    with home.journal.open("r+b") as file:
        file.seek(place)
        file.write(b"rubbish!" * 1024)
    before = home.journal.read_bytes()
    assert re.search("is damaged.*restore a backup", doctor(home, code=1)["journal"])
    assert home.journal.read_bytes() == before


def test_a_fleet_whose_postgresql_is_down(home, closed_port, monkeypatch):
    url = f"postgresql://memspool:{KEY}@127.0.0.1:{closed_port}/memory"
    monkeypatch.setenv("MEMSPOOL_DATABASE_URL", url)
    home.write("config.yaml", "memory: {memspool: {provider: mem0}}")
    found = doctor(home, code=1)
    assert re.search("out of reach.*Start PostgreSQL", found.pop("journal"))
    assert found.keys() == {"broker"}  # an agent needs no key


@pytest.mark.sqlite
def test_each_open_file_is_named_and_its_cure_works(make_home):
    home = make_home("a home")
    home.configure(redis_url=None).client().close()
    home.write(".env", f"MEM0_API_KEY={KEY}")
    home.write("mem0.json", json.dumps({"api_key": KEY[::-1]}))
    (home.path / "hindsight").mkdir()
    home.write("hindsight/config.json", '{"bank_id": "no key here"}')
    private = [home.journal.parent, home.journal, home.path / ".env", home.path / "mem0.json"]
    for path in (*private, home.path / "config.yaml", home.path / "hindsight/config.json"):
        path.chmod(0o755)
    cures = [shlex.split(cure) for cure in re.findall("`(.*)`", doctor(home, code=1)["files"])]
    assert [cure[-1] for cure in cures] == list(map(str, private))
    for cure in cures:
        subprocess.run(cure, check=True)
    assert doctor(home) == {}
    (home.path / ".env").chmod(0o640)
    assert "warning" in doctor(home)["files"]


def test_a_clone_without_the_plugin_and_an_outdated_one(home, make_home):
    clone = make_home("home/profiles/work")
    install(home.path)
    shutil.copy(home.path / "config.yaml", clone.path)
    (clone.path / ".env").touch()
    cure = f"Run `memspool hermes install --home {clone.path}`"
    assert re.search(f"work .* lacks the plugin.*{cure}", doctor(home, code=1)["hermes"])
    install(clone.path)
    assert "hermes" not in doctor(home)
    (home.path / "plugins/memspool/cli.py").write_text("# of an earlier release")
    assert "not that of this release" in doctor(home, code=1)["hermes"]
    install(home.path)
    assert "hermes" not in doctor(home)


def test_a_hermes_that_cannot_import_memspool(home, tmp_path, monkeypatch):
    install(home.path)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (hermes := tmp_path / "hermes").write_text(f"#!{tmp_path}/venv/bin/python\n")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    said = doctor(home, "--hermes", str(hermes), code=1)["hermes"]
    assert re.search(
        r"cannot import Memspool.* Run `.*pip install .*venv/bin/python|ensurepip", said
    )


def test_a_mistyped_variable_is_named(home):
    home.write(".env", "MEMSPOOL_RECAL_WAIT=2\nMEMSPOOL_RECALL_CHARS=900\nMEMSPOOL_API_TOKEN=t\n")
    [line] = doctor(home)["settings"].splitlines()
    assert ".env: MEMSPOOL_RECAL_WAIT is not a setting" in line


def test_a_memory_file_that_is_not_utf8_is_named(home):
    (home.path / "memories").mkdir()
    home.write("memories/MEMORY.md", b"Port is 81\nLikes caf\xe9s")
    assert "MEMORY.md, line 2" in doctor(home, code=1)["settings"]
