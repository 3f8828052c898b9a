"""The peak memory and the time of `memspool import` and `export`, by the size of the history.

Each command is a process of its own, with a new home and no worker. While the first import of each
size runs, this process writes a live turn every 50 ms and times it.
"""

import argparse
import json
import os
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from memspool import Client

WORDS = [f"{a}{b}{c}" for a in "bdfgklmnprst" for b in "aeiou" for c in ("n", "ra", "lo", "ski")]
TURNS_PER_SESSION = 20
START = 1_700_000_000
# A child's peak starts at its parent's size, so a small process stands between.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def messages(turns):
    chance = random.Random(0)
    for number in range(2 * turns):
        role = "assistant" if number % 2 else "user"
        text = " ".join(chance.choices(WORDS, k=24))
        yield number // 2 // TURNS_PER_SESSION, role, text, START + number


def state_db(folder, turns):
    with closing(sqlite3.connect(path := folder / "state.db")) as state, state:
        state.execute("CREATE TABLE sessions (id, source, started_at)")
        state.execute("CREATE TABLE messages (session_id, role, content, timestamp)")
        state.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", messages(turns))
        state.execute(
            "INSERT INTO sessions SELECT session_id, 'cli', MIN(timestamp) FROM messages GROUP BY 1"
        )
    return path


def one_array(folder, turns):
    """One session, on one line."""
    with (path := folder / "chat.json").open("w") as file:
        for number, (_, role, text, at) in enumerate(messages(turns)):
            message = {"role": role, "content": text, "timestamp": at}
            file.write(("," if number else "[") + json.dumps(message))
        file.write("]")
    return path


def chatgpt_export(folder, megabytes):
    """One line, as ChatGPT writes it. Most of it is not conversation.

    A turn has a question, reasoning, a reply of 300 words, and the reply's search results.
    """
    chance, turns = random.Random(0), 0

    def words(count):
        return " ".join(chance.choices(WORDS, k=count))

    def turn():
        found = [{"url": f"https://example.com/{n}", "snippet": words(50)} for n in range(30)]
        yield "user", {"content_type": "text", "parts": [words(24)]}, {}
        yield "assistant", {"content_type": "thoughts", "thoughts": [{"content": words(300)}]}, {}
        yield "assistant", {"content_type": "text", "parts": [words(300)]}, {"results": found}

    with (path := folder / "conversations.json").open("w") as file:
        while file.tell() < megabytes * 10**6:
            mapping, parent = {}, None
            said = (each for _ in range(TURNS_PER_SESSION) for each in turn())
            for number, (role, content, metadata) in enumerate(said):
                message = {"author": {"role": role}, "content": content, "metadata": metadata}
                message |= {"create_time": START + turns + number, "recipient": "all"}
                mapping[str(number)], parent = {"parent": parent, "message": message}, str(number)
            conversation = {"id": f"chat-{turns}", "mapping": mapping, "current_node": parent}
            file.write(("," if turns else "[") + json.dumps(conversation))
            turns += TURNS_PER_SESSION
        file.write("]")
    return path, turns


def new_home(folder, name):
    (home := folder / name).mkdir()
    (home / "config.yaml").write_text("memory: {memspool: {autostart: false}}")
    return home


def measure(home, *arguments, meanwhile=lambda: None):
    """Its output, its peak resident size in MiB, and its seconds."""
    command = [sys.executable, "-m", "memspool", *map(str, arguments), "--home", str(home)]
    began = time.monotonic()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([sys.executable, "-c", LAUNCHER, *command], **pipes) as process:
        while process.poll() is None:
            meanwhile()
            time.sleep(0.05)
        if process.returncode:
            sys.exit(f"memspool {arguments[0]} failed")
        output, _, peak = process.stdout.read().rstrip().rpartition("\n")
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return output, int(peak) / unit, time.monotonic() - began


def run(folder, turns):
    def report(label, counted, *command, **options):
        output, peak, seconds = measure(*command, **options)
        if counted and json.loads(output)[counted] < turns:
            sys.exit(f"{label}: turns are missing: {output}")
        print(f"{turns:>8,} turns  {label:<24} {peak:6.1f} MiB {seconds:7.1f} s", flush=True)

    def live_turn():
        began = time.monotonic()
        client.session("live").sync_turn(f"question {len(waits)}", "answer")
        waits.append(1000 * (time.monotonic() - began))

    waits, export = [], folder / "export.jsonl"
    many, single, restored = (new_home(folder, name) for name in ("many", "single", "restored"))
    with Client(many) as client:
        source = state_db(folder, turns)
        report("state.db", "turns", many, "import", source, "--json", meanwhile=live_turn)
    array = one_array(folder, turns)
    report("one session, one array", "turns", single, "import", array, "--json")
    report("the same again", "known", single, "import", array, "--json")
    report("export", None, single, "export", export)
    report("import of the export", "turns", restored, "import", export, "--json")
    median, worst = statistics.median(waits), max(waits)
    high = statistics.quantiles(waits, n=100, method="inclusive")[-1]
    print(f"{len(waits):>8,} live turns: median {median:.1f} ms, p99 {high:.0f}, most {worst:.0f}")


def run_chatgpt(folder, megabytes):
    path, turns = chatgpt_export(folder, megabytes)
    output, peak, seconds = measure(new_home(folder, "home"), "import", path, "--json")
    if json.loads(output)["turns"] != turns:
        sys.exit(f"ChatGPT's export has {turns} turns, but the import reports {output}")
    label = f"ChatGPT, {megabytes} MB"
    print(f"{turns:>8,} turns  {label:<24} {peak:6.1f} MiB {seconds:7.1f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument(
        "--chatgpt", type=int, nargs="+", metavar="MB", help="import ChatGPT exports instead"
    )
    given = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("MEMSPOOL_")]:
        del os.environ[name]
    for size in given.chatgpt or given.turns:
        with tempfile.TemporaryDirectory() as folder:
            (run_chatgpt if given.chatgpt else run)(Path(folder), size)


if __name__ == "__main__":
    main()
