"""What needs no framework: the error that names the extra, and a message of an unknown kind."""

import sys
from importlib import import_module

import pytest

from memspool.integrations.memory import Chat, Memory
from support.chat import assistant, exchanges, user


@pytest.mark.parametrize(
    ("name", "package"),
    [("pydantic_ai", "pydantic_ai"), ("openai_agents", "agents"), ("langchain", "langchain.tools")],
)
def test_a_missing_framework_names_its_extra(monkeypatch, name, package):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"memspool.integrations.{name}", raising=False)
    with pytest.raises(ImportError, match=rf"install .*\[.*{name.replace('_', '-')}.*\]"):
        import_module(f"memspool.integrations.{name}")


def test_a_run_is_recorded_once_from_its_start_and_past_an_unknown_message(home, offline, caplog):
    transcript = [*exchanges(range(3)), user("more"), {"type": "hologram"}, assistant("done")]
    for _ in range(2):
        memory = Memory(offline, history=False)
        memory.record(Chat("s", "ada"), transcript, since=4, output="done", key="run")
    assert home.turns() == [["question 2", "answer 2"], ["more", "done"]]
    assert "'hologram'" in caplog.text
