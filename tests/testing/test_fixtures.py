"""The fixtures work in another project, whatever its developer's own settings are."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path


def test_an_agents_tests_pass_and_touch_no_real_home(tmp_path):
    project, real = tmp_path / "agent", tmp_path / "real"
    project.mkdir()
    shutil.copy(Path(__file__).with_name("agent_tests.py"), project / "test_agent.py")
    page = (Path(__file__).parents[2] / "docs" / "testing.md").read_text()
    (project / "test_page.py").write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0])
    variables = {
        "HERMES_HOME": str(real),
        "MEMSPOOL_PROVIDER": "none",
        "MEMSPOOL_DATABASE_URL": f"sqlite:///{real}/journal.db",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-W",
            "error",
            f"--basetemp={project}/tmp",
        ],
        cwd=project,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert "4 passed" in done.stdout, done.stdout + done.stderr
    assert done.returncode == 0
    assert not real.exists()
    assert not list(Path.home().iterdir())
