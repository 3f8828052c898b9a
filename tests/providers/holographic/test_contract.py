import pytest

from memspool.testing import ContractWithDeleteTool
from support.holographic_rig import HolographicRig


class TestContract(ContractWithDeleteTool):
    @pytest.fixture
    def rig(self):
        return HolographicRig()

    def test_a_file_that_is_cut_short_is_an_error_and_never_nothing_found(
        self, rig, bench, session
    ):
        session.call_tool(*rig.add("The cat is called Miso"))
        assert bench.drain()
        with bench.context.adapter("holographic") as adapter:
            adapter.close()
        whole = rig.store.read_bytes()
        rig.store.write_bytes(whole[:5000])
        bench.serve()
        assert "memory_store.db" in session.call_tool(*rig.search("cat"))["error"]
        rig.store.write_bytes(whole)
        assert session.call_tool(*rig.search("cat"))["count"] == 1

    def test_nothing_is_missed_beyond_the_default_limit(self, rig, bench, session):
        entries = [f"Tin {n} is on the shelf" for n in range(13)]
        for entry in entries:
            session.mirror("add", "memory", entry)
        session.mirror("remove", "memory", old_text=entries.pop())
        assert bench.drain()
        bench.serve()
        listed = session.call_tool("fact_store", {"action": "list", "limit": 100})["facts"]
        assert sorted(fact["content"] for fact in listed) == sorted(entries)

    def test_an_entry_that_memspool_did_not_write_is_removed_by_its_text(self, rig, bench, session):
        bench.serve()
        session.call_tool(*rig.add("The kettle is blue"))
        session.mirror("remove", "memory", old_text="The kettle is blue")
        assert bench.client.flush()
        assert rig.stored() == []
