"""Cases on keeping users apart, which each of Mem0's three modes must pass."""

import hashlib
import uuid

from memspool.journal.schema import JOBS
from support.erasing import forget

STORED_FOR_STAR = f"memspool-{hashlib.sha256(b'*').hexdigest()}"
LOOKALIKES = [None, "hermes-user", "*", STORED_FOR_STAR, "Ann", "ann", " Ann", "Ann\t", " "]
LOOKALIKES += ["Ann Lee", "Ann%20Lee", "Ann\u2003Lee", "Ann%E2%80%83Lee"]


def listed(session):
    return [hit["memory"] for hit in session.call_tool("mem0_list", {})["results"]]


class SeveralUsers:
    """Mix it into a subclass of `Contract`, which has the fixtures `rig` and `bench`."""

    def test_ids_that_look_alike_have_a_memory_each(self, bench):
        sessions = [bench.client.session(f"s{n}", user) for n, user in enumerate(LOOKALIKES)]
        for n, session in enumerate(sessions):
            session.sync_turn(f"The locker is number {n}", "Noted")
        assert bench.drain()
        bench.serve(deliveries=False)
        for n, session in enumerate(sessions):
            assert listed(session) == [f"The locker is number {n}"], LOOKALIKES[n]

    def test_anothers_id_is_answered_like_an_unknown_one(self, rig, bench):
        call = bench.serve().client.session("s", "u1").call_tool
        [theirs] = call(*rig.add("The locker code is 4471"))["memory_ids"]
        for user in ("u2", "*", None):
            other = bench.client.session("t", user).call_tool
            for memory_id in (theirs, str(uuid.uuid4()), f"urn:uuid:{theirs}"):
                refusal = {"error": f"No memory has the id {memory_id}."}
                assert other("mem0_update", {"memory_id": memory_id, "text": "Mine"}) == refusal
                assert other("mem0_delete", {"memory_id": memory_id}) == refusal
        assert rig.stored() == ["The locker code is 4471"]
        assert set(bench.attempts()) == {"delivered"}
        assert "error" not in call("mem0_update", {"memory_id": theirs, "text": "It is 1234"})
        assert rig.stored() == ["It is 1234"]


class SeveralUsersOfAFake(SeveralUsers):
    """The cases that plant memories in `rig.fake`."""

    def test_an_id_that_worked_keeps_its_memories(self, rig, bench):
        bench.serve()
        for user in ("u@x.com", "slack:group:C1:alex", "Ann%20Lee", "Аня*", "x" * 1000):
            rig.fake.plant("From long ago", user)
            assert listed(bench.client.session("s", user)) == ["From long ago"]

    def test_forgetting_a_call_with_anothers_id_leaves_their_memory(self, rig, bench):
        theirs, mine = rig.fake.plant("Theirs", "u1"), rig.fake.plant("Mine", "u2")
        call = bench.client.session("s", "u2").call_tool
        for memory_id in (theirs, mine):
            call("mem0_update", {"memory_id": memory_id, "text": "Reworded"})
        assert bench.drain()
        call("mem0_delete", {"memory_id": theirs})  # this one is forgotten before it is sent
        forget(bench.client, user="u2")
        assert bench.drain()
        assert rig.stored() == ["Theirs"]

    def test_what_was_stored_under_a_shared_name_can_be_changed_and_forgotten(self, rig, bench):
        session = bench.client.session("s", "hermes-user")
        session.sync_turn("I row", "Nice")
        session.mirror("add", "user", "Editor is nano")
        assert bench.drain()
        for memory in rig.fake.memories.values():  # as an earlier release left them
            memory["user_id"] = "hermes-user"
        with bench.context.database.write() as tx:
            tx.execute(JOBS.update().filter_by(id=1), ref=None)
        rig.fake.plant("The owner's")

        session.mirror("replace", "user", "Editor is helix", "nano")
        assert bench.drain()
        assert rig.fake.texts() == ["I row", "The owner's", "Editor is helix"]
        forget(bench.client, user="hermes-user")
        assert bench.drain()
        assert rig.fake.texts() == ["The owner's"]
