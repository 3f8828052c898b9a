"""Unicode normalisation in linear time."""

import itertools
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memspool.text import safe
from memspool.text.safe import normalized
from memspool.text.terms import terms

FORMS = ("NFC", "NFD", "NFKC", "NFKD")
# Marks of several classes, characters that decompose to marks, and two of class zero.
MARKS = "\u0301\u0308\u0316\u0323\u0334\u0344\u0345\u05b0\u0f71\u0f73\u0f81\u3099\uff9e\u034f\u00a8"
LETTERS = "aeé\u1e69\u1f82\u304b\uff76\u1100\u1161\ud55c \ufb01\ud800"


@given(st.lists(st.text(LETTERS, max_size=3) | st.text(MARKS, min_size=25, max_size=70)))
def test_the_result_is_that_of_the_library(pieces):
    text = "".join(pieces)
    for form in FORMS:
        assert normalized(form, text) == unicodedata.normalize(form, text)


def test_every_character_that_decomposes_to_marks_extends_a_run():
    characters = map(chr, range(sys.maxunicode + 1))
    marks = "".join(
        each for each in characters if unicodedata.combining(unicodedata.normalize("NFKD", each)[0])
    )
    assert safe._LONG_RUN_OF_MARKS.fullmatch(marks)


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0f73", "\u0301\uff9e"])
def test_the_library_is_never_given_a_long_run_of_marks_to_sort(marks, monkeypatch):
    normalize = unicodedata.normalize
    moves = []

    def counting(form, text):
        decomposed = "".join(normalize("NFKD", each) for each in text)
        classes = list(map(unicodedata.combining, decomposed))
        moves.append(sum(a > b > 0 for a, b in itertools.pairwise(classes)))
        return normalize(form, text)

    monkeypatch.setattr(unicodedata, "normalize", counting)
    assert "word" in terms("a" + marks * 1000 + " word")
    assert len(moves) > 0
    assert max(moves) < 100
