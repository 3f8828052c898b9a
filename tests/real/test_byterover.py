"""The real `brv`, with its daemon, against a scripted model that keeps each text as a note."""

import json
import os
import re
import subprocess
import threading
from contextlib import suppress

import psutil
import pytest

from support.chat import assistant, tool_use, user
from support.model import NAME, Model, call
from support.programs import free_port, installed
from support.server import Reply
from support.waiting import alive, until

pytestmark = pytest.mark.real

SERVICES = ("IAM_BASE", "COGIT_BASE", "GIT_REMOTE_BASE", "LLM_BASE", "WEB_APP", "BILLING_BASE")
PATIENCE = 240

STOCK = """
import sys
from plugins.memory.byterover import ByteRoverMemoryProvider
provider = ByteRoverMemoryProvider()
provider.initialize("stock")
print(provider.handle_tool_call("brv_curate", {"content": sys.argv[1]}))
"""


class ByteRover:
    def __init__(self, program, user_home):
        self.user_home = user_home
        self.model = Model(self._script)
        self.tasks = []
        self.refuses = False
        self.may_answer = threading.Event()
        self.environment = {
            "HOME": str(user_home),
            "PATH": f"{program / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "BRV_DISABLE_AUTOUPDATE": "1",
            "NO_UPDATE_NOTIFIER": "1",
            "BRV_WEBUI_PORT": str(free_port()),
            **{f"BRV_{service}_URL": self.model.url for service in SERVICES},
        }

    def run(self, folder, *command, text=None):
        arguments = ["brv", *command, "--format", "json", *(["--", text] if text else [])]
        printed = subprocess.check_output(
            arguments, cwd=folder, env=self.environment, stdin=subprocess.DEVNULL, timeout=PATIENCE
        )
        reply = json.loads(printed if "view" in command else printed.splitlines()[-1])
        assert reply["success"], reply
        return reply["data"]

    def connect(self):
        model = ["--base-url", self.model.base_url, "--api-key", "dummy", "--model", NAME]
        self.run(self.user_home, "providers", "connect", "openai-compatible", *model)

    def found(self, home, words):
        """The notes that its own search finds. Its index may be five seconds behind."""
        folder = home.path / "byterover"
        hits = until(lambda: self.run(folder, "search", text=words)["results"], PATIENCE)
        return [hit["path"] for hit in hits if re.search(r"note_\w+\.md$", hit["path"])]

    def stop(self):
        """The daemon detaches itself. It and its children are known by this run's own HOME."""
        ours = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.user_home):
                    process.terminate()
                    ours.append(process)
        for process in psutil.wait_procs(ours, timeout=5)[1]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        until(lambda: not any(alive(process.pid) for process in ours))

    def _script(self, body):
        if self.refuses:
            return Reply(401, {"error": {"message": "Incorrect API key provided"}})
        last = body["messages"][-1]
        text = re.search(r"__(curate_ctx|query_results)_\w+", json.dumps(last))
        if not (text and last["role"] == "user" and body.get("tools")):
            return "Noted."
        if text[1] == "query_results":  # its answer is whatever brv's search gave it
            return call("code_exec", code=f"setFinalResult(JSON.stringify({text[0]}))")
        self.tasks.append(text[0])
        self.may_answer.wait()
        # Each task gets a title of its own, so a text that is sent twice makes two notes.
        note = {"type": "UPSERT", "path": "notes/general", "title": f"note {text[0][-12:]}"}
        note |= {"reason": "asked", "summary": "kept", "confidence": "high", "impact": "low"}
        content = f"content: {{narrative: {{highlights: {text[0]}}}}}"
        operation = f"{{...{json.dumps(note)}, {content}}}"
        return call("code_exec", code=f"(async () => await tools.curate([{operation}]))()")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    brv = ByteRover(installed("byterover"), tmp_path_factory.mktemp("brv-user"))
    with brv.model:
        try:
            brv.connect()
            yield brv
        finally:
            brv.stop()


@pytest.fixture
def brv(daemon, monkeypatch):
    for name, value in daemon.environment.items():
        monkeypatch.setenv(name, value)
    daemon.tasks.clear()
    daemon.refuses = False
    daemon.may_answer.set()
    yield daemon
    daemon.may_answer.set()


@pytest.fixture
def home(home, brv):
    waits = {"tool_wait": PATIENCE, "recall_wait": PATIENCE, "recall_history": False}
    return home.configure(provider="byterover", lease_seconds=5, settle_seconds=1, **waits)


def notes(home):
    files = (home.path / "byterover" / ".brv").glob("context-tree/notes/general/note_*.md")
    return [file.read_text() for file in files if file.name.count(".") == 1]


def test_a_worker_killed_in_a_write_leaves_one_copy(home, brv):
    brv.may_answer.clear()
    client = home.client()
    client.session("s").sync_turn("The shed key is blue", "Noted")
    until(lambda: brv.tasks, PATIENCE)
    home.kill_worker()

    # The next worker has found the task in brv's log and let the stream go, or has sent it again.
    paused = (
        "SELECT 1 FROM deliveries d JOIN attempts a ON a.delivery_id = d.id "
        "WHERE a.outcome = 'unknown' AND d.error IS NULL AND NOT d.in_flight"
    )
    until(lambda: home.sql(paused) or len(brv.tasks) > 1, PATIENCE)
    brv.may_answer.set()
    assert client.flush(PATIENCE)
    assert len(brv.found(home, "shed key")) == len(brv.tasks) == 1
    assert "User: The shed key is blue\nAssistant: Noted" in notes(home)[0]


def test_the_tools_and_recall_find_what_stock_hermes_stored(home, brv):
    python = installed("stock-hermes") / "bin" / "python"
    environment = {**brv.environment, "HERMES_HOME": str(home.path)}
    command = [python, "-c", STOCK, "Staging listens on port 8443"]
    subprocess.run(command, env=environment, cwd=home.path, timeout=PATIENCE, check=True)
    assert len(notes(home)) == 1

    session = home.client().session("s")
    assert "Version: 3.14.0" in session.call_tool("brv_status")["status"]
    recalled = session.prefetch("staging port")
    assert "Staging listens on port 8443" in recalled
    assert "createdAt" not in recalled

    answer = session.call_tool("brv_query", {"query": "staging port"})["result"]
    assert "port 8443" in answer
    assert "No relevant" in session.call_tool("brv_query", {"query": "zebra xylophone"})["result"]

    stored = session.call_tool("brv_curate", {"content": "--help: кота зовут Мисо"})
    assert "Stored" in stored["result"]
    assert len(brv.found(home, "Мисо")) == 1


def test_a_long_compression_is_whole_in_the_profiles_own_tree(home, brv, tmp_path):
    brv.run(tmp_path, "curate", text="This folder above the home is another project")
    rows = [f"Row {n} of the 🙂 report." for n in range(1100)]
    chat = [user("go"), *tool_use("1", "\n".join(rows)), assistant("The gate code changes in May")]
    client = home.client()
    client.session("s").pre_compress(chat)
    client.session("s").end(chat)
    assert client.flush(PATIENCE)
    kept = "\n".join(notes(home))
    assert sorted(re.findall(r"Row \d+ of the 🙂 report\.", kept)) == sorted(rows)
    assert kept.count("The gate code changes in May") == 1
    assert len(brv.run(tmp_path, "curate", "view")) == 1


def test_a_wrong_key_holds_the_work_until_it_is_mended(home, brv):
    brv.refuses = True
    client = home.client()
    client.session("s").mirror("add", "user", "Editor is nano")
    client.session("s").mirror("replace", "user", "Editor is helix", "nano")
    assert "refuses its key" in until(lambda: client.status()["last_error"], PATIENCE)
    assert notes(home) == []
    brv.refuses = False
    assert client.flush(PATIENCE)
    added, corrected = sorted(notes(home), key=len)
    assert "[User profile] Editor is nano" in added
    assert "True instead: Editor is helix" in corrected


def test_a_model_that_fails_loses_nothing_and_a_redirect_gets_no_key(
    home, brv, make_bench, monkeypatch
):
    bench = make_bench(home)
    bench.client.session("s").mirror("add", "user", "Likes figs")
    failures = [
        (Reply(429, {"error": {"message": "Slow down"}}, {"Retry-After": 2}), "its model"),
        (Reply(200, b""), "its model"),
        (Reply(413, b"Request Entity Too Large"), "raise the limit"),
    ]
    for reply, said in failures:
        monkeypatch.setattr(brv.model, "script", lambda _, reply=reply: reply)
        [report] = bench.sweep()
        assert (said in report.error, notes(home)) == (True, [])
        bench.advance(61)
    with Model(brv._script) as elsewhere:
        moved = Reply(307, headers={"Location": f"{elsewhere.base_url}/chat/completions"})
        monkeypatch.setattr(brv.model, "script", lambda _: moved)
        assert bench.drain()
    assert {request.headers.get("authorization") for request in elsewhere.requests} == {None}
    assert len(notes(home)) == 1


def test_two_users_share_the_shared_notes_and_nothing_else(home, brv):
    client = home.client()
    owner, first, second = (client.session("s", name) for name in (None, "u1", "u2"))
    owner.call_tool("brv_curate", {"content": "The locker room is in wing 77"})
    first.mirror("add", "user", "The locker code is 4471")
    second.call_tool("brv_curate", {"content": "The locker code is 1234"})
    assert client.flush(PATIENCE)

    def codes(text):
        return set(re.findall(r"(?:wing|code is) (\d+)", text))

    assert codes("".join(notes(home))) == {"77"}
    for session, known in ((first, {"77", "4471"}), (second, {"77", "1234"}), (owner, {"77"})):
        assert codes(session.prefetch("locker")) == known
        assert codes(session.call_tool("brv_query", {"query": "locker"})["result"]) == known
    folders = {f"Folder: {folder}" for folder in (home.path / "byterover-users").iterdir()}
    statuses = (session.call_tool("brv_status")["status"] for session in (first, second))
    assert {status.splitlines()[-1] for status in statuses} == folders
