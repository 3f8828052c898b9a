"""No service manager is run here. A script stands in for its program, and records the calls."""

import os
import plistlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import run
from support.waiting import until

pytestmark = pytest.mark.sqlite


@pytest.fixture
def home(make_home):
    return make_home("""a "home's" 100%h $HOME ${X} \\n;é""").configure(autostart=False)


@pytest.fixture
def calls(tmp_path, monkeypatch):
    (folder := tmp_path / "my %n $bin").mkdir()
    for name in ("systemctl", "launchctl"):
        script = f'#!/bin/sh\necho "$*" >> {tmp_path}/calls\necho "$REFUSAL" >&2\n[ -z "$REFUSAL" ]'
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return lambda: (tmp_path / "calls").read_text().splitlines()


def test_a_systemd_unit(home, calls, tmp_path, monkeypatch):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze (apt install systemd)")
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setenv("MEMSPOOL_RECALL_CHARS", "900")
    said = run(home, "service", "install").stdout
    assert "enable-linger" in said
    assert "MEMSPOOL_RECALL_CHARS" in said
    [unit] = (Path.home() / ".config/systemd/user").iterdir()
    assert calls() == ["--user daemon-reload", f"--user enable --now {unit.name}"]

    def verify(**variables):
        command = ["systemd-analyze", "--user", "verify", unit]
        variables |= os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)}
        return subprocess.run(command, env=variables, capture_output=True, text=True, check=True)

    assert unit.name not in verify().stderr
    # This prints the unit as systemd has read it. It turns `$$` into `$` only as it starts one.
    parsed = verify(SYSTEMD_LOG_LEVEL="debug").stdout
    assert f"Environment: PATH={os.environ['PATH']}\n" in parsed
    assert r"""a \"home's\" 100%h \$\$HOME \$\${X} \\n;""" in parsed

    monkeypatch.setenv("REFUSAL", "Failed to connect to bus")
    assert "Failed to connect to bus" in run(home, "service", "install", code=1).stderr
    assert "Removed" in run(home, "service", "uninstall").stdout
    assert (calls()[-1], unit.exists()) == (f"--user disable --now {unit.name}", False)
    assert "No service" in run(home, "service", "uninstall").stdout


@pytest.mark.slow
def test_a_launchd_agent_whose_command_delivers_what_is_pending(home, mem0, calls, monkeypatch):
    home.use_mem0(mem0).client().session("s").sync_turn("The shed key is blue", "Noted")
    with monkeypatch.context() as on_a_mac:
        on_a_mac.setattr(sys, "platform", "darwin")
        run(home, "service", "install")
    [file] = (Path.home() / "Library/LaunchAgents").iterdir()
    assert calls() == [f"bootstrap gui/{os.getuid()} {file}"]
    agent = plistlib.loads(file.read_bytes())
    variables = agent["EnvironmentVariables"] | {"HOME": str(Path.home())}
    variables["MEMSPOOL_EMBEDDING_MODEL"] = "none"
    with subprocess.Popen(agent["ProgramArguments"], env=variables, cwd="/") as stack:
        try:
            until(lambda: mem0.texts() == ["The shed key is blue"], 90)
        finally:
            stack.terminate()
    assert stack.returncode == 0  # so a service manager does not start it again
