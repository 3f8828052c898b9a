import codecs
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from memspool import InvalidInput
from memspool.history.importing.chat_log import read_messages
from support.chat import assistant, user
from support.waiting import alive

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.sqlite
def test_the_demo(home, transport, monkeypatch):
    monkeypatch.setenv("MEMSPOOL_PROVIDER", "none")
    said = home.run("demo").stdout
    assert "Journal: 8 of 8 turns delivered, once each and in order" in said
    assert "Store:   8 of 8" in said
    assert "8443" in said.partition("asks")[2]
    assert int(re.search(r"kept talking: \d+ jobs delivered, (\d+) pending", said)[1]) > 0
    first, second = map(int, re.findall(r"process (\d+)", said))
    assert first != second
    assert not alive(second)
    assert list(home.path.iterdir()) == []


@pytest.mark.slow
def test_the_demo_on_a_users_file(home, tmp_path):
    messages = [
        {"Role": "System", "Content": "Be brief"},
        user("ok"),
        assistant("Done."),
        user("ok"),
        user([{"type": "text", "text": "Мою кошку зовут [red]Мурка\x1b[2J"}]),
        assistant("Хорошо"),
    ]
    file = tmp_path / "chat.jsonl"
    file.write_bytes(codecs.BOM_UTF8 + "\r\n\r\n".join(map(json.dumps, messages)).encode())
    said = home.run("demo", str(file), "--ask", "кошка").stdout
    assert "Journal: 3 of 3" in said
    assert "[red]Мурка\\x1b[2J" in said


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (b"{broken", "line 2: not valid JSON"),
        (b'"text"', "line 2: not a message"),
        (b'{"role": "narrator", "content": "x"}', "line 2: its role"),
        (b'{"role": "user", "words": "x"}', "line 2: the message has no content"),
        (b'{"role": "user", "content": "caf\xe9"}', "line 2: not UTF-8"),
    ],
)
def test_a_broken_line_is_named(tmp_path, line, said):
    file = tmp_path / "chat.jsonl"
    file.write_bytes(json.dumps(user("fine")).encode() + b"\n" + line)
    with pytest.raises(InvalidInput, match=said):
        list(read_messages(file))


@pytest.mark.sqlite
@pytest.mark.slow
def test_status_flush_recall_and_tool(home, offline):
    offline.session("s", "u1").sync_turn("The cat is called [bold]Miso\x1b[0m", "Nice")
    status = json.loads(home.run("status", "--json", code=1).stdout)
    assert (status["provider"], status["pending"], status["workers"]) == ("holographic", 1, [])
    assert status["oldest_pending_seconds"] > 0
    assert "memspool up" in home.run("status", code=1).stdout

    status = json.loads(home.run("flush", "--json").stdout)
    assert (status["pending"], status["delivered"], status["dead"]) == (0, 1, 0)
    assert "Healthy" in home.run("status").stdout

    assert "[bold]Miso\\x1b[0m" in home.run("recall", "cat", "--user", "u1").stdout
    assert json.loads(home.run("recall", "cat", "--json").stdout) == {"context": ""}
    added = home.run("tool", "fact_store", '{"action": "add", "content": "Likes figs"}')
    assert json.loads(added.stdout) == {"fact_id": 1, "status": "added"}
    assert "not valid JSON" in home.run("tool", "fact_store", "{oops", code=1).stdout


@pytest.mark.slow
def test_flush_gives_up_with_the_cause(home, mem0):
    mem0.fault = lambda request: 401
    client = home.use_mem0(mem0).client()
    client.session("s").sync_turn("Hello", "x")
    home.worker_pid()
    done = home.run("flush", "--timeout", "2", code=1)
    assert "MEM0_API_KEY" in done.stdout
    assert "still pending" in done.stderr


@pytest.mark.slow
def test_dead_letters_can_be_seen_retried_and_discarded(bench, mem0):
    mem0.fail(422, 422)
    for text in ("one", "two"):
        bench.client.session("s").sync_turn(text, "x")
    bench.drain()
    run = bench.home.run
    assert run("jobs", "list").stdout.count("Mem0 answered 422") == 2
    assert json.loads(run("jobs", "show", "1").stdout)["history"][0]["outcome"] == "rejected"
    run("jobs", "retry", "1")
    run("jobs", "discard", "2")
    assert "no job 9" in run("jobs", "retry", "9", code=1).stderr
    assert bench.drain()
    assert mem0.texts() == ["one"]
    assert bench.client.status()["healthy"]


def test_a_bad_setting_is_one_clear_line(home):
    home.configure(lease_seconds="soon")
    done = home.run("status", "--json", code=1)
    expected = f"{home.path}/config.yaml: memory.memspool.lease_seconds should be a valid number"
    assert done.stderr == f"memspool: {expected}\n"
    assert json.loads(done.stdout) == {"healthy": False, "last_error": expected}


@pytest.mark.slow
def test_the_example_remembers(home):
    def say(message):
        command = [sys.executable, ROOT / "examples/agent.py", "--home", home.path, message]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert "new to me" in say("My cat is called Miso")
    assert "Miso" in say("What is my cat called?")


@pytest.mark.parametrize("page", ["README.md", "docs/client.md"])
def test_the_python_in_the_docs_runs(home, page):
    [program] = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    agent = home.python(program)
    assert "Miso" in agent.communicate()[0]
    assert agent.returncode == 0


def test_a_client_without_redis_loads_no_celery(home, without_redis):
    agent = home.python(
        "import sys; from memspool import Client; s = Client().session('s'); s.sync_turn('a', 'b');"
        "s.prefetch('a'); print(sorted({'celery', 'redis', 'httpx', 'numpy'} & set(sys.modules)))"
    )
    assert agent.communicate()[0] == "[]\n"
