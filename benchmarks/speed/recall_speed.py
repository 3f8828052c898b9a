"""Times `prefetch` with and without the embedding model, in histories of several sizes.

    python benchmarks/speed/recall_speed.py [--turns 10000]

Needs the extra `test`, and 4 GB in the temporary directory. `docs/benchmarks.md` gives the method.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parents[2] / "tests"))

import corpus
import ours
import past
from timing import in_turn_ms

QUESTIONS = 150


def model_key(home):
    """Have a worker load the model, and return the key under which it stores vectors."""
    home.run("flush", "--index")
    [(state,)] = home.sql("SELECT value FROM meta WHERE name LIKE 'index of %'")
    home.run("down")
    return json.loads(state)["key"]


def ask(session, by_meaning, missed, question):
    _, ranked = session._recall(question)
    if not ranked.candidates:
        raise RuntimeError("a question found nothing")
    missed.append(ranked.by_meaning != by_meaning)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=10_000)
    parser.add_argument("--times", type=int, default=10, help="how much larger the large one is")
    parser.add_argument("--rest", type=float, default=10, help="seconds before the questions")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("MEMSPOOL_")]:
        del os.environ[name]
    small, large = options.turns, options.turns * options.times
    cases = [(small, 0, False), (small, 2 * small, False), (large, 0, False)]
    cases += [(small, 0, True), (large, 0, True)]

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        homes, filled = [], {}
        with ours.home_in(Path(scratch), provider="holographic", embedding_model=None) as empty:
            key = model_key(empty)
        for number, (own, others, by_meaning) in enumerate(cases):
            (folder := Path(scratch, str(number))).mkdir()
            model = None if by_meaning else "none"
            settings = {"provider": "holographic", "embedding_model": model}
            homes.append(home := stack.enter_context(ours.home_in(folder, **settings)))
            if own in filled:
                (folder / "memspool").mkdir(exist_ok=True)
                shutil.copy(filled[own].journal, home.journal)
            else:
                past.fill(filled.setdefault(own, home), own)
            past.fill(home, others, user_id="another")
            if by_meaning:
                past.add_random_vectors(home, key)
        for home in homes:
            home.run("flush", "--index", "--timeout", "300")
        time.sleep(options.rest)
        missed = [[] for _ in homes]
        askers = [
            partial(ask, home.client().session("questions"), case[2], each)
            for home, case, each in zip(homes, cases, missed, strict=True)
        ]
        times = in_turn_ms(askers, zip(corpus.questions(QUESTIONS)), pause=0.05)
        print("| Own turns | Others' | Model | Median | Not by the model | Idle stack |")
        for home, (own, others, by_meaning), ms, each in zip(
            homes, cases, times, missed, strict=True
        ):
            figures = f"{ms:.1f} ms | {sum(each)} | {ours.resident_mb(home):.0f} MB"
            print(f"| {own:,} | {others:,} | {by_meaning} | {figures} |")


if __name__ == "__main__":
    main()
