"""A search with the real embedding model."""

import json

import pytest

from support.command import run


@pytest.mark.slow
def test_with_no_stack_running_a_search_waits_for_the_model(with_model, home):
    session = home.configure(tool_wait=120).client().session("old")
    session.sync_turn("Payments are sometimes charged twice", "I will look.")
    session.sync_turn("My sourdough comes out flat", "Feed the starter.")
    run(home, "flush", "--index", "--timeout", "120")
    run(home, "down")

    found = json.loads(run(home, "search", "customers billed double", "--json").stdout)
    assert [each["text"] for each in found] == ["Payments are sometimes charged twice"]
    assert json.loads(run(home, "search", "capital of Peru", "--json").stdout) == []
    assert "Meaning: used\n" in run(home, "recall", "billed double", "--explain").stdout
