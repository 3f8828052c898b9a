"""Measures what `prefetch` recalls, and what it wastes on messages that need nothing.

    python benchmarks/recall.py SET.json ... --unrelated MESSAGES.json [--model none] [--quick]

A set is a JSON list of conversations, each with `sessions` (a `time`, and `turns` of `user` and
`assistant`) and `questions` (a `question`, and the texts that are its `evidence`). The published
sets may not be shipped here. `docs/benchmarks.md` names them, and gives the method and figures.
"""

import argparse
import io
import json
import os
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean
from typing import Any

from memspool import Client
from memspool.ingest import launcher

QUICK_CONVERSATIONS = 2


def fold(text: str) -> str:
    return " ".join(text.split())


def as_chat_log(conversation: dict[str, Any]) -> io.BytesIO:
    chats = (
        {
            "id": f"session {number}",
            "started_at": session["time"],
            "messages": [
                {"role": role, "content": turn[role]}
                for turn in session["turns"]
                for role in ("user", "assistant")
                if turn[role]
            ],
        }
        for number, session in enumerate(conversation["sessions"])
    )
    return io.BytesIO("\n".join(map(json.dumps, chats)).encode())


@contextmanager
def profile_with(conversation: dict[str, Any], by_meaning: bool) -> Iterator[Client]:
    """A fresh profile that has indexed the conversation, and whose provider has no memories."""
    os.environ["MEMSPOOL_PROFILE"] = f"benchmark-{uuid.uuid4()}"
    with tempfile.TemporaryDirectory() as home, Client(home) as client:
        try:
            client.import_history(as_chat_log(conversation), index_only=True)
            if by_meaning and not client.flush(600, index=True):
                sys.exit(f"The history was not indexed: {client.status()['index']}")
            if by_meaning and (reason := client.status()["index"]["words_only"]):
                sys.exit(f"Recall would be by words alone: {reason}")
            yield client
        finally:
            launcher.stop(Path(home))


def measure(
    conversations: list[dict[str, Any]], unrelated: list[str], by_meaning: bool
) -> tuple[list[float], list[int]]:
    """For each question the share of its evidence that is whole in the context, and each waste."""
    shares, wasted = [], []
    for conversation in conversations:
        with profile_with(conversation, by_meaning) as client:

            def recall(message: str, client: Client = client) -> str:
                return client.session(uuid.uuid4().hex).prefetch(message)

            for question in conversation["questions"]:
                context = fold(recall(question["question"]))
                shares.append(mean(fold(text) in context for text in question["evidence"]))
            wasted += [len(recall(message)) for message in unrelated]
    return shares, wasted


def read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8-sig"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", type=Path, nargs="+", metavar="SET.json")
    parser.add_argument("--unrelated", type=Path, required=True, help="a JSON list of messages")
    parser.add_argument("--model", help="the setting embedding_model; `none` for words alone")
    parser.add_argument("--quick", action="store_true", help="two conversations of each set")
    parser.add_argument("--at-least", type=float, nargs="+", help="a floor for each set's score")
    parser.add_argument("--waste-at-most", type=float, default=float("inf"), metavar="CHARS")
    parser.add_argument("--database-url", help="a scratch database, in which the turns are left")
    options = parser.parse_args()
    floors = options.at_least or [0] * len(options.sets)
    if len(floors) != len(options.sets):
        parser.error("--at-least takes one score for each set")

    for name in [name for name in os.environ if name.startswith("MEMSPOOL_")]:
        del os.environ[name]
    by_meaning = options.model != "none"
    settings = {
        "AUTOSTART": str(by_meaning),
        "EMBEDDING_MODEL": options.model,
        "EMBEDDING_WAIT": "10",  # so that a busy machine does not change the scores
        "DATABASE_URL": options.database_url,
    }
    os.environ.update({f"MEMSPOOL_{name}": value for name, value in settings.items() if value})

    passed = True
    for path, floor in zip(options.sets, floors, strict=True):
        conversations = read(path)[: QUICK_CONVERSATIONS if options.quick else None]
        shares, wasted = measure(conversations, read(options.unrelated), by_meaning)
        good = mean(shares) >= floor and mean(wasted) <= options.waste_at_most
        passed &= good
        print(
            f"{path.stem}: evidence recall {mean(shares):.3f} over {len(shares)} questions, "
            f"waste {mean(wasted):.0f} characters{'' if good else '  MISSED'}",
            flush=True,
        )
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
