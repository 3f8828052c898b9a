"""Holographic's cost of `add` as the store grows, and how often its look-ups find a name's facts.

    python benchmarks/holographic.py [--facts 50000]

It calls the adapter as a worker does. If `hermes-agent` is installed, its own store runs too.
"""

import argparse
import itertools
import logging
import random
import statistics
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from memspool.events import Origin, ToolUse
from memspool.providers.contract import Job
from memspool.providers.holographic.adapter import HolographicAdapter
from memspool.providers.holographic.settings import HolographicSettings

ORIGIN = Origin(session_id="benchmark")
SAMPLE = 100
STOCK_LARGEST = 1000  # filling Hermes's store takes time with the square of its size
LATIN = ("bdfgklmnprstvz", "aeiou")
CYRILLIC = ("бвгдзклмнпрст", "аеиоу")


class Ours:
    def __init__(self, path: Path) -> None:
        self.adapter = HolographicAdapter(path, HolographicSettings())

    def add(self, content: str) -> None:
        use = ToolUse("fact_store", {"action": "add", "content": content})
        job = Job(key=str(uuid.uuid4()), origin=ORIGIN, created_at=0, payload=use, steps=None)
        self.adapter.write_tool(job)

    def look_up(self, action: str, name: str) -> list[dict[str, Any]]:
        arguments = {"action": action, "entity": name, "entities": [name], "limit": 2}
        return self.adapter.read_tool(ToolUse("fact_store", arguments), ORIGIN)["results"]


class Stock:
    def __init__(self, path: Path) -> None:
        from plugins.memory.holographic.retrieval import FactRetriever
        from plugins.memory.holographic.store import MemoryStore

        logging.getLogger("plugins").setLevel(logging.ERROR)  # it warns at each add
        store = MemoryStore(path)
        self.add = store.add_fact
        self.retriever = FactRetriever(store)

    def look_up(self, action: str, name: str) -> list[dict[str, Any]]:
        return getattr(self.retriever, action)([name] if action == "reason" else name, limit=2)


def word(rng: random.Random, letters: tuple[str, str] = LATIN) -> str:
    return "".join(rng.choice(letters[i % 2]) for i in range(rng.choice((5, 6, 7))))


def sentences(rng: random.Random) -> Iterator[str]:
    """Twelve words each: a two-word name, and ten from a vocabulary of 5,000."""
    vocabulary = [word(rng) for _ in range(5000)]
    while True:
        yield f"{word(rng).title()} {word(rng).title()} {' '.join(rng.sample(vocabulary, 10))}"


def add_times(add: Callable[[str], object], sizes: list[int]) -> Iterator[tuple[int, float]]:
    facts, stored = sentences(random.Random(1)), 0
    for size in sizes:
        for fact in itertools.islice(facts, size - stored):
            add(fact)
        times = []
        for fact in itertools.islice(facts, SAMPLE):
            started = time.perf_counter()
            add(fact)
            times.append(time.perf_counter() - started)
        stored = size + SAMPLE
        yield size, statistics.median(times)


def hits(store: Ours | Stock, words: int, letters: tuple[str, str]) -> str:
    """50 names with two facts each. A hit is one of a name's own facts among its top two."""
    rng = random.Random(2)
    names = [" ".join(word(rng, letters).title() for _ in range(words)) for _ in range(50)]
    facts = {name: [f"{name} {word(rng)} {word(rng)} {word(rng)}" for _ in "ab"] for name in names}
    for fact in itertools.chain(*facts.values()):
        store.add(fact)
    found = {
        action: sum(hit["content"] in facts[n] for n in names for hit in store.look_up(action, n))
        for action in ("probe", "reason")
    }
    return "  ".join(f"{action} {count:>3}" for action, count in found.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--facts", type=int, default=50_000, help="the largest store")
    largest = parser.parse_args().facts
    sizes = [size for size in (100, 1000, 10_000) if size + SAMPLE <= largest] + [largest]
    with tempfile.TemporaryDirectory() as directory:
        paths = (Path(directory, f"{n}.db") for n in itertools.count())
        for kind in (Ours, Stock) if find_spec("hermes_constants") else (Ours,):
            print("Memspool" if kind is Ours else "Hermes")
            for label, shape in {
                "two-word names": (2, LATIN),
                "one-word names": (1, LATIN),
                "Cyrillic names": (2, CYRILLIC),
            }.items():
                print(f"  {label}, of 100:  {hits(kind(next(paths)), *shape)}")
            first = None
            own_sizes = [size for size in sizes if kind is Ours or size <= STOCK_LARGEST]
            for size, seconds in add_times(kind(next(paths)).add, own_sizes):
                first = first or seconds
                print(
                    f"  add at {size:>6,} facts: {seconds * 1000:6.2f} ms, {seconds / first:.2f}x"
                )


if __name__ == "__main__":
    main()
