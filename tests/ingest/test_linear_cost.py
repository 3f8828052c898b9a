"""Cleaning, indexing and storing a transcript cost no more for each item as the input grows."""

import random
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import pytest

from memspool.errors import InvalidInput
from memspool.ingest import writes
from memspool.ingest.cleaning import Cleaner
from memspool.ingest.transcript import align
from memspool.journal.records.sessions import SessionWriter
from memspool.journal.search import passages
from memspool.text.quantities import seconds_in
from support.chat import exchanges
from support.growth import assert_linear

CLEANER = Cleaner(2**23, ("my-own-key-of-no-known-shape",))
# Where the patterns start, what they repeat, and what makes them give up.
OPENINGS = (
    *("token=", "secret:", "api_key=", "key ", "password", "Password: ", "пароль ", "PASS="),
    *("Bearer ", "://", "://a:", " -u a:", "mysql ", "curl ", "echo ", "--pass", "identified by "),
    *("sk-", "eyJ", "ya29.", "123456789:", "hooks.slack.com/services/", "|pw|\n|---|\n"),
    *("-----BEGIN PRIVATE KEY-----", "data:image/png;base64,", "/9j/", "<memory-context>"),
    *("[CONTEXT COMPACTION", "--- END OF CONTEXT SUMMARY"),
)
FILLINGS = (*"aA1 \n-_./=:,@&\"'\\*|([<猫", "aB3", "\\n", "\u0301\u0316", "")
ENDINGS = ("(", "[", "@", '"', "!", " ", "")


def store(text):
    message = CLEANER.message({"role": "user", "content": text})
    return passages.of_note("User", message.text if message else "")


def repeating(start, unit, end):
    return lambda size: partial(store, start + unit * (size // len(unit)) + end)


@pytest.mark.parametrize("opening", OPENINGS)
def test_cleaning_and_indexing_take_linear_time(opening):
    choose = random.Random(opening).choice
    texts = [("", opening, "(")]
    for _ in range(2):
        texts.append(("", opening + choose(FILLINGS) + choose(FILLINGS), choose(ENDINGS)))
        texts.append((opening, choose(FILLINGS) + choose(FILLINGS) or "a", choose(ENDINGS)))
    for parts in texts:
        assert_linear(repeating(*parts), 1000, parts)


def test_an_age_is_read_in_linear_time():
    def read(text):
        with suppress(InvalidInput):
            seconds_in(text, "the age")

    assert_linear(lambda size: partial(read, "1" * size), 100, "digits")


def chat(numbers):
    return [f"{part}{number}" for number in numbers for part in "ur"]


def from_few(size, seed):
    return chat(random.Random(seed).choices(range(150), k=size))


SHAPES = {
    "every other exchange is new": lambda n: (chat(range(0, n, 2)), chat(range(n))),
    "all are in another order": lambda n: (chat(range(n)), chat(range(n, 0, -1))),
    "only the assistant speaks": lambda n: ([], [f"r{i}" for i in range(n)]),
    "one exchange is repeated": lambda n: (chat([1, *[0] * n, 2]), chat([*[0] * n, 3])),
    "a few exchanges are repeated": lambda n: (from_few(n, 1), from_few(n, 2)),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_transcript_is_aligned_in_linear_time(shape):
    assert_linear(lambda size: partial(align, *SHAPES[shape](size)), 100, shape)


@pytest.mark.parametrize("method", ["end", "pre_compress"])
def test_a_long_transcript_is_not_aligned_more_often_for_being_longer(
    method, home, offline, monkeypatch
):
    """On a clock that counts operations, with a commit's least size scaled down to one turn."""
    clock = SimpleNamespace(now=0, alignments=0)
    add_turn = SessionWriter.add_turn

    def counted_align(seen, digests):
        clock.now += len(digests)
        clock.alignments += 1
        return align(seen, digests)

    def counted_add_turn(*arguments):
        clock.now += 60
        return add_turn(*arguments)

    monkeypatch.setattr(writes, "time", SimpleNamespace(monotonic=lambda: clock.now), raising=False)
    monkeypatch.setattr(writes, "_TURNS_PER_COMMIT", 1)
    monkeypatch.setattr(writes, "align", counted_align)
    monkeypatch.setattr(SessionWriter, "add_turn", counted_add_turn)
    counts = []
    for length in (30, 150):
        clock.alignments = 0
        getattr(offline.session(f"s{length}"), method)(exchanges(range(length)))
        home.catch_up()
        counts.append(clock.alignments)
    assert 1 < counts[1] <= counts[0]
    assert [turn[0] for turn in home.turns()[30:]] == [f"question {n}" for n in range(150)]
