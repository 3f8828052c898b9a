"""Memspool beside Hermes's own Mem0 adapter, both under Hermes's MemoryManager.

Measures how long a turn waits when the provider takes 500 ms to recall, and how many of 50 turns
arrive when it answers 503 for 20 of them. Needs the extra `test`.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from memspool import Client
from memspool.hermes.install import install
from memspool.ingest import launcher
from support.mem0_fake import FakeMem0

RECALL_SECONDS = 0.5
TURNS = 50
DOWN = range(15, 35)
VOCABULARY = [
    f"{a}{b}{c}"
    for a in ("ka", "lo", "mi", "nu", "so")
    for b in "bdfgklmnprtv"
    for c in ("a", "o", "um", "ix", "oth", "unk", "ash", "ip", "ob", "ux")
]


def sentence(rng, words):
    """Word frequencies follow Zipf's law, as those of a language do."""
    weights = [1 / (rank + 10) for rank in range(len(VOCABULARY))]
    return " ".join(rng.choices(VOCABULARY, weights, k=words))


def agent(home, pause):
    """Runs in a process of its own. Each line of input is a message, and of output a wait."""
    from agent.memory_manager import MemoryManager
    from plugins.memory import load_memory_provider

    manager = MemoryManager()
    name = "memspool" if Path(home, "plugins").exists() else "mem0"
    manager.add_provider(load_memory_provider(name))
    manager.initialize_all("s", platform="cli", hermes_home=home, warning_callback=lambda _: None)
    history = []
    for number, line in enumerate(sys.stdin):
        asked, answer = json.loads(line)
        began = time.perf_counter()
        manager.on_turn_start(number, asked)
        manager.prefetch_all(asked)
        waited = time.perf_counter() - began
        time.sleep(pause)  # the model answers
        history += [{"role": "user", "content": asked}, {"role": "assistant", "content": answer}]
        began = time.perf_counter()
        manager.sync_all(asked, answer, session_id="s", messages=history)
        manager.queue_prefetch_all(asked, session_id="s")
        waited += time.perf_counter() - began
        time.sleep(pause)  # the user reads
        print(waited, flush=True)
    manager.on_session_end(history)
    manager.shutdown_all()


def converse(*, memspool, stored, fault):
    """Returns each turn's wait, and how many of the turns the provider has in the end."""
    rng = random.Random(1)
    with tempfile.TemporaryDirectory() as home, FakeMem0() as provider:
        Path(home, "config.yaml").write_text("memory:\n  provider: mem0\n")
        Path(home, "mem0.json").write_text(json.dumps({"host": provider.url}))
        if memspool:
            install(Path(home))
            fill(home, stored, rng)
        environment = os.environ | {"HERMES_HOME": home, "MEM0_TELEMETRY": "False"}
        command = [sys.executable, "-P", __file__, "--agent", home]
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        said, waits = [f"{sentence(rng, 8)} {n}" for n in range(TURNS)], []
        try:
            with subprocess.Popen(
                command, env=environment, text=True, stderr=subprocess.DEVNULL, **pipes
            ) as hermes:
                for number, asked in enumerate(said):
                    provider.fault = lambda request, number=number: fault(number, request)
                    print(json.dumps([asked, sentence(rng, 40)]), file=hermes.stdin, flush=True)
                    waits.append(float(hermes.stdout.readline()))
            if memspool:
                with Client(home) as client:
                    client.flush(120)
        finally:
            launcher.stop(Path(home).resolve())
        return waits, sum(provider.texts().count(asked) == 1 for asked in said)


def fill(home, turns, rng):
    with Client(home) as client:
        for start in range(0, turns, 50):
            session = client.session(f"old {start}")
            for _ in range(min(50, turns - start)):
                session.sync_turn(sentence(rng, 8), sentence(rng, 40))
        client.flush(600)


def slow_recall(number, request):
    if request.is_search:
        time.sleep(RECALL_SECONDS)


def outage(number, request):
    return 503 if number in DOWN else None


def main():
    os.environ.setdefault("MEMSPOOL_EMBEDDING_MODEL", "none")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stored", type=int, nargs="+", default=[0, 1000], metavar="TURNS")
    parser.add_argument("--agent", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.agent:
        return agent(options.agent, pause=0.1)
    stock = statistics.median(converse(memspool=False, stored=0, fault=slow_recall)[0])
    print(f"Median wait, stock: {stock * 1000:.0f} ms")
    for stored in options.stored:
        waits, _ = converse(memspool=True, stored=stored, fault=slow_recall)
        ours = statistics.median(waits)
        print(
            f"Median wait, Memspool, {stored} earlier turns: {ours * 1000:.1f} ms, "
            f"{ours / stock:.2%} of stock's; first turn {waits[0] * 1000:.0f} ms"
        )
    for name, memspool in (("stock", False), ("Memspool", True)):
        arrived = converse(memspool=memspool, stored=0, fault=outage)[1]
        print(f"Turns that arrived once, {name}: {arrived} of {TURNS}")
    return None


if __name__ == "__main__":
    main()
