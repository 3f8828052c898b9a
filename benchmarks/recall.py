"""Evidence recall of `prefetch` on LoCoMo, with no model and no worker.

    python benchmarks/recall.py locomo10.json [--at-least 0.75] [--buried 3000] [--database-url URL]

LoCoMo (Maharana, Lee, Tulyakov, Bansal, Barbieri and Fang, 2024) is licensed CC BY-NC 4.0, so it is
not shipped here. `docs/benchmarks.md` gives the method and the figures.
"""

import argparse
import json
import os
import random
import re
import statistics
import sys
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from memspool import Client

CATEGORIES = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop"}


def fold(text: str) -> str:
    return " ".join(text.split())


def store(client: Client, conversation: dict[str, Any]) -> dict[str, str]:
    """Sync each pair of messages as a turn. Returns the messages' texts by id."""
    texts = {}
    for name, messages in conversation.items():
        if re.fullmatch(r"session_\d+", name):
            session = client.session(name)
            sides = [f"{message['speaker']}: {message['text']}" for message in messages]
            for user, assistant in zip(sides[::2], [*sides[1::2], ""], strict=False):
                session.sync_turn(user, assistant)
            session.end()
            texts |= {message["dia_id"]: fold(message["text"]) for message in messages}
    return texts


def bury(client: Client, others: list[dict[str, Any]], turns: int) -> None:
    """Add later turns of about 2 KB, whose words are drawn from the other conversations."""
    words = [
        word
        for other in others
        for name, messages in other["conversation"].items()
        if re.fullmatch(r"session_\d+", name)
        for message in messages
        for word in message["text"].split()
    ]
    rng = random.Random(1)
    for number in range(turns):
        sides = (" ".join(rng.choices(words, k=count)) for count in (40, 330))
        client.session(f"later {number // 50}").sync_turn(*sides)


def score(
    sample: dict[str, Any], others: list[dict[str, Any]], later: int
) -> Iterator[tuple[int, float]]:
    """Each question's category, and the share of its evidence that is whole in the context."""
    os.environ["MEMSPOOL_PROFILE"] = f"benchmark-{uuid.uuid4()}"
    with tempfile.TemporaryDirectory() as home, Client(home) as client:
        texts = store(client, sample["conversation"])
        bury(client, others, later)
        session = client.session("questions")
        for question in sample["qa"]:
            # A few entries list several ids in one string. An id that names no message is a miss.
            evidence = [
                i for ids in question.get("evidence", []) for i in re.split(r"[;,\s]+", ids)
            ]
            if question["category"] in CATEGORIES and any(evidence):
                context = fold(session.prefetch(question["question"]))
                found = [i in texts and texts[i] in context for i in evidence if i]
                yield question["category"], statistics.mean(found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a LoCoMo JSON file")
    parser.add_argument("--at-least", type=float, default=0, help="exit with 1 below this score")
    parser.add_argument(
        "--buried", type=int, default=0, metavar="TURNS", help="under so much noise"
    )
    parser.add_argument("--database-url", help="a scratch database, in which the turns are left")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("MEMSPOOL_")]:
        del os.environ[name]
    os.environ["MEMSPOOL_AUTOSTART"] = "false"
    if options.database_url:
        os.environ["MEMSPOOL_DATABASE_URL"] = options.database_url

    samples = json.loads(options.data.read_text(encoding="utf-8-sig"))
    shares = defaultdict(list)
    for sample in samples:
        others = [other for other in samples if other is not sample]
        for category, share in score(sample, others, options.buried):
            shares[category].append(share)
    for category, found in sorted(shares.items()):
        print(f"{CATEGORIES[category]:<12} {statistics.mean(found):.3f}  ({len(found)} questions)")
    every = [share for found in shares.values() for share in found]
    overall = statistics.mean(every)
    print(f"evidence recall: {overall:.3f}  ({len(every)} questions, {len(samples)} conversations)")
    return int(overall < options.at_least)


if __name__ == "__main__":
    sys.exit(main())
