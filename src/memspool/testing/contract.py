"""Tests what every adapter must do."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

import jsonschema
import pytest

from memspool.client.session import Session
from memspool.config.editing import update_yaml
from memspool.events import Origin
from memspool.history.forget import forget
from memspool.journal.queue.batches import Delivery
from memspool.journal.queue.jobs import Lease
from memspool.providers.contract import Guarantee
from memspool.providers.outcomes import ProviderError, Receipt, Unknown
from memspool.tasks import calls
from memspool.tasks.context import ProfileContext
from memspool.testing.bench import Bench
from memspool.testing.rig import Rig

_SETTINGS = {"autostart": False, "recall_history": False, "recall_wait": 30, "tool_wait": 30}
_AWKWARD = ['-pre-commit "OR" NEAR( c++ *', "x'); DROP TABLE facts; -- %_", "备份服务器 Пароль 🙂"]


def open_bench(home: Path, provider: str, configure: Callable[[Path], None], **more: int) -> Bench:
    """Create a home for a provider, with `more` as extra settings, and open a bench on it."""
    home.mkdir()
    configure(home)
    settings = {"provider": provider, **_SETTINGS, **more}
    update_yaml(home / "config.yaml", {f"memory.memspool.{k}": v for k, v in settings.items()})
    return Bench(home)


class Contract:
    """The tests for every adapter. Subclass it as `Test...`, with a fixture named `rig`."""

    @pytest.fixture
    def bench(self, rig: Rig, tmp_path: Path) -> Iterator[Bench]:
        with closing(open_bench(tmp_path / "contract-home", rig.provider, rig.configure)) as bench:
            yield bench

    @pytest.fixture
    def session(self, bench: Bench) -> Session:
        return bench.client.session("s")

    @pytest.fixture
    def lost_replies(self, rig: Rig, bench: Bench, monkeypatch: pytest.MonkeyPatch) -> None:
        """Let each write take effect, but lose its reply the first time."""
        send = calls.send
        tried: set[int] = set()

        def forgetful(
            context: ProfileContext, lease: Lease, batch: Sequence[Delivery]
        ) -> Receipt | ProviderError:
            outcome = send(context, lease, batch)
            if batch[0].id in tried:
                return outcome
            tried.add(batch[0].id)
            return Unknown("the reply was lost")

        if bench.context.provider(rig.provider).guarantee is not Guarantee.AT_LEAST_ONCE:
            monkeypatch.setattr(calls, "send", forgetful)

    def test_it_describes_itself(self, bench: Bench, session: Session) -> None:
        tools = bench.client.tools()
        assert len({tool["name"] for tool in tools}) == len(tools) > 0
        for tool in tools:
            assert set(tool) == {"name", "description", "parameters"}
            jsonschema.Draft202012Validator.check_schema(tool["parameters"])
            assert all("type" in field for field in tool["parameters"]["properties"].values())
        assert any(tool["name"] in session.system_prompt() for tool in tools)

    @pytest.mark.usefixtures("lost_replies")
    def test_a_conversation_leaves_each_fact_once(
        self, rig: Rig, bench: Bench, session: Session
    ) -> None:
        session.sync_turn("I prefer tabs", "Noted")
        transcript = [
            {"role": "user", "content": "I prefer tabs"},
            {"role": "assistant", "content": "Noted"},
            {"role": "user", "content": "We decided on Rust"},
        ]
        session.pre_compress(transcript)
        session.end(transcript)
        assert bench.drain()
        assert rig.stored() == ["I prefer tabs", "We decided on Rust"]
        assert bench.client.status()["dead"] == 0

    @pytest.mark.parametrize("lossy", [False, True])
    def test_mirror_add_replace_remove(
        self, rig: Rig, bench: Bench, session: Session, request: pytest.FixtureRequest, lossy: bool
    ) -> None:
        if lossy:
            request.getfixturevalue("lost_replies")
        for _ in range(2):
            session.mirror("add", "user", "Editor is nano")
            assert bench.drain()
            assert rig.stored() == ["Editor is nano"]

        session.mirror("replace", "user", "Editor is helix", "nano")
        assert bench.drain()
        if rig.deletes:
            assert rig.stored() == ["Editor is helix"]
        else:
            [_, correction] = rig.stored()
            assert "Editor is nano" in correction
            assert "Editor is helix" in correction

        session.mirror("remove", "user", old_text="helix")
        assert bench.drain()
        if rig.deletes:
            assert rig.stored() == []
        else:
            [_, _, correction] = rig.stored()
            assert "Editor is helix" in correction

    def test_a_fragment_finds_the_entry_in_the_right_file(
        self, rig: Rig, bench: Bench, session: Session
    ) -> None:
        session.mirror("add", "memory", "Coffee machine is upstairs")
        session.mirror("add", "user", "Coffee is black")
        session.mirror("add", "memory", "Same in both files")
        session.mirror("add", "user", "Same in both files")
        session.mirror("remove", "user", old_text="Coffee")
        session.mirror("remove", "user", old_text="both")
        assert bench.drain()
        if rig.deletes:
            assert rig.stored() == ["Coffee machine is upstairs", "Same in both files"]
        else:
            assert "Coffee is black" in rig.stored()[-2]
            assert "upstairs" not in rig.stored()[-2]

    def test_a_fragment_of_an_unknown_entry_removes_no_other_memory(
        self, rig: Rig, bench: Bench, session: Session
    ) -> None:
        bench.serve()
        session.call_tool(*rig.add("The kettle is blue"))
        session.mirror("remove", "memory", old_text="kettle")
        session.mirror("replace", "memory", "The pot is red", old_text="kettle is")
        assert bench.client.flush()
        assert rig.stored()[0] == "The kettle is blue"
        assert "The pot is red" in rig.stored()[-1]

    @pytest.mark.usefixtures("lost_replies")
    def test_a_tool_write_takes_effect_once(self, rig: Rig, bench: Bench, session: Session) -> None:
        assert session.call_tool(*rig.add("Tea, no sugar"))["status"] == "queued"
        assert bench.drain()
        assert rig.stored() == ["Tea, no sugar"]

    def test_recall_finds_what_a_tool_stored(
        self, rig: Rig, bench: Bench, session: Session
    ) -> None:
        bench.serve()
        assert session.prefetch("What is the cat called?") == ""
        assert "error" not in session.call_tool(*rig.add("The cat is called Miso"))
        assert "The cat is called Miso" in session.prefetch("What is the cat called?")

    def test_two_users_neither_see_nor_change_each_others_memory(
        self, rig: Rig, bench: Bench
    ) -> None:
        """Check isolation, unless the provider declares why it cannot keep users apart."""
        if (reason := bench.context.provider(rig.provider).cannot_isolate) is not None:
            assert reason.strip()
            return
        bench.serve()
        # Both sessions have one name, and the ids differ only in what a server might clean away.
        first, second = (bench.client.session("s", user) for user in ("u@x.com", "u.x@com"))
        first.sync_turn("I prefer window seats", "Noted")
        first.end()
        first.mirror("add", "user", "Diagnosis is asthma")
        assert "error" not in first.call_tool(*rig.add("The locker code is 4471"))
        assert bench.client.flush()
        found = first.call_tool(*rig.search("locker"))
        assert "4471" in json.dumps(found)
        assert "asthma" in first.prefetch("Which diagnosis?")
        theirs = rig.stored()

        attempts = [rig.update(found, "The locker code is 9999"), *rig.probes(found)]
        with suppress(NotImplementedError):
            attempts.append(rig.remove(found))
        for other in (second, bench.client.session("s")):
            answers = [other.call_tool(*call) for call in attempts if call]
            for word in ("locker", "diagnosis", "seats"):
                answers += [other.call_tool(*rig.search(word)), {"": other.prefetch(word)}]
            assert not re.search("4471|asthma|window", json.dumps(answers))
            other.mirror("remove", "user", old_text="Diagnosis is asthma")
        assert bench.client.flush()
        assert [text for text in rig.stored() if text in theirs] == theirs
        assert "4471" in first.prefetch("What is the locker code?")
        assert "asthma" in first.prefetch("Which diagnosis?")

        second.sync_turn("I prefer window seats", "Noted")
        second.end()
        second.mirror("add", "user", "Diagnosis is asthma")
        assert "error" not in second.call_tool(*rig.add("The locker code is 1234"))
        assert bench.client.flush()
        assert "1234" in second.prefetch("What is the locker code?")
        assert "1234" not in first.prefetch("What is the locker code?")
        forget(bench.client._runtime, user="u.x@com")
        assert bench.client.flush()
        assert "4471" in json.dumps(first.call_tool(*rig.search("locker")))
        assert "asthma" in first.prefetch("Which diagnosis?")
        if bench.context.provider(rig.provider).cannot_forget is None:
            assert [text for text in rig.stored() if text in theirs or "1234" in text] == theirs

    def test_the_list_holds_what_recall_finds_and_nothing_of_another_user(
        self, rig: Rig, bench: Bench
    ) -> None:
        """Check `list_memories`, if the provider declares `lists`."""
        provider = bench.context.provider(rig.provider)
        if not provider.lists:
            return
        first, second = (bench.client.session("s", user) for user in ("u@x.com", "u.x@com"))
        texts = ["The locker code is 4471", "The cat is called Miso", "Editor is nano"]
        for text in texts[:2]:
            first.call_tool(*rig.add(text))
        first.mirror("add", "user", texts[2])
        second.call_tool(*rig.add("The locker code is 1234"))
        assert bench.drain()
        origin, other = (
            Origin(session_id="s", user_id=user, isolated=True) for user in ("u@x.com", "u.x@com")
        )
        with bench.context.adapter(rig.provider) as adapter:
            listed = adapter.list_memories(origin, 100)
            assert [sum(text in memory.text for memory in listed) for text in texts] == [1, 1, 1]
            assert not any(memory.standing for memory in listed)
            recalled = adapter.recall("What is the locker code?", origin)
            found = {(memory.text, memory.ref) for memory in recalled if not memory.standing}
            assert found
            assert found <= {(memory.text, memory.ref) for memory in listed}
            assert len(adapter.list_memories(origin, 2)) == 2
            if provider.cannot_isolate is None:
                assert not any("1234" in memory.text for memory in listed)
                [theirs] = adapter.list_memories(other, 100)
                assert "1234" in theirs.text
                assert adapter.list_memories(Origin(session_id="s"), 100) == []
        if rig.deletes:
            first.mirror("remove", "user", old_text="nano")
            assert bench.drain()
            with bench.context.adapter(rig.provider) as adapter:
                assert not any("nano" in m.text for m in adapter.list_memories(origin, 100))

    def test_an_outage_loses_nothing(self, rig: Rig, bench: Bench, session: Session) -> None:
        with rig.outage():
            session.mirror("add", "memory", "first")
            session.mirror("add", "memory", "second")
            [report] = bench.sweep()
            assert report.retry_in is not None
        assert bench.drain()
        assert rig.stored() == ["first", "second"]
        assert bench.attempts()[1:] == ["delivered", "delivered"]

    def test_long_text_is_never_cut(self, rig: Rig, bench: Bench, session: Session) -> None:
        text = " ".join(f"Sentence number {n} is here." for n in range(1500))
        session.mirror("add", "memory", text)
        assert bench.drain()
        assert " ".join(rig.stored()).split() == text.split()

        session.mirror("replace", "memory", "Short now", old_text="number 1499")
        assert bench.drain()
        if rig.deletes:
            assert rig.stored() == ["Short now"]
        else:
            assert any("Short now" in memory for memory in rig.stored())

    @pytest.mark.parametrize("text", _AWKWARD)
    def test_text_stays_text(self, rig: Rig, bench: Bench, session: Session, text: str) -> None:
        bench.serve()
        session.call_tool(*rig.add(text))
        assert rig.stored() == [text]
        assert json.dumps(text)[1:-1] in json.dumps(session.call_tool(*rig.search(text)))

    def test_a_models_mistakes_are_answered_and_leave_no_job(
        self, bench: Bench, session: Session
    ) -> None:
        for tool in bench.client.tools():
            if required := tool["parameters"]["required"]:
                assert required[0] in session.call_tool(tool["name"], {})["error"]
        assert "no tool" in session.call_tool("made_up", {})["error"]
        assert bench.client.status()["pending"] == 0

    def test_the_check_passes_and_stores_nothing(self, rig: Rig, bench: Bench) -> None:
        with bench.context.adapter(rig.provider) as adapter:
            adapter.check(Origin(session_id="s"))
        assert rig.stored() == []


class ContractWithDeleteTool(Contract):
    """The contract, with more tests for a provider whose rig has `remove`."""

    def test_a_deleted_memory_leaves_recall(self, rig: Rig, bench: Bench, session: Session) -> None:
        bench.serve()
        session.call_tool(*rig.add("The cat is called Miso"))
        assert "Miso" in session.prefetch("What is the cat called?")
        assert "error" not in session.call_tool(*rig.remove(session.call_tool(*rig.search("cat"))))
        assert session.prefetch("What is the cat called?") == ""
        assert rig.stored() == []

    def test_an_entry_that_a_tool_deleted_can_be_added_again(
        self, rig: Rig, bench: Bench, session: Session
    ) -> None:
        bench.serve()
        session.mirror("add", "user", "Likes figs")
        assert bench.client.flush()
        session.call_tool(*rig.remove(session.call_tool(*rig.search("figs"))))
        assert rig.stored() == []
        session.mirror("add", "user", "Likes figs")
        assert bench.client.flush()
        assert rig.stored() == ["Likes figs"]
