"""Comparing sequences that are too long, or repeat too much, for `difflib`."""

import random
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from memspool.text.sequences import common_items, overlap

SHORT = st.lists(st.sampled_from("ab"), max_size=12)


@given(SHORT, SHORT)
def test_the_overlap_is_the_longest_one(first, second):
    lengths = range(min(len(first), len(second)) + 1)
    assert overlap(first, second) == max(
        n for n in lengths if first[len(first) - n :] == second[:n]
    )


@given(st.integers(0, 1000), st.sampled_from([1, 3, 40, 1000]))
def test_paired_items_are_equal_and_in_order(seed, kinds):
    draw = random.Random(seed)
    first, second = ([str(draw.randrange(kinds)) for _ in range(n)] for n in (400, 300))
    pairs = common_items(first, second)
    assert pairs
    assert all(first[a] == second[b] for a, b in pairs)
    assert all(a < next_a and b < next_b for (a, b), (next_a, next_b) in pairwise(pairs))


def test_a_shared_stretch_is_found_though_each_of_its_items_is_common():
    shared = random.Random(0).choices("abc", k=5000)
    first, second = ["dropped", *"abc" * 500, "x", *shared], ["x", *shared, "y", *"cba" * 500]
    assert len(common_items(first, second)) == len(shared) + 1
    assert len(common_items([*first[-5000:], "z"], [*"ccc", *shared])) == len(shared)


def test_a_sequence_with_gaps_is_found_whole():
    draw = random.Random(0)
    whole = draw.choices("abc", k=5000)
    part = [item for item in whole if draw.random() < 0.9]
    assert len(common_items(part, whole)) == len(part)
