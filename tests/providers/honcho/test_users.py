"""Users are kept apart, and what was stored under Hermes's names stays within their reach."""

import json
from contextlib import ExitStack

import pytest

from memspool.events import Forget, Mirror, Origin, Sent, ToolUse, Turn
from memspool.events import Message as Spoken
from memspool.providers import Job
from memspool.providers.honcho.tools import TOOLS

READS = [
    ("honcho_profile", {}),
    ("honcho_context", {}),
    ("honcho_search", {"query": "asthma inhaler"}),
    ("honcho_reasoning", {"query": "What is known?"}),
    ("honcho_conclude", {"list": True}),
    ("honcho_conclude", {"list": True, "query": "asthma inhaler"}),
]
OWNER = Origin(session_id="s", cwd="/shed")


def isolated(user, session="s"):
    return Origin(session_id=session, user_id=user, cwd="/shed", isolated=True)


def in_gateway(user):
    labels = {"gateway_session_key": f"agent:main:chat:dm:{user}"}
    return Origin(session_id=f"s{user}", user_id=user, labels=labels)


class Steps(dict):
    record = dict.__setitem__


def job(origin, payload, key="key", **more):
    return Job(key=key, origin=origin, created_at=0, payload=payload, steps=Steps(), **more)


def turn(origin, said, answer, **more):
    messages = Spoken("user", said), Spoken("assistant", answer)
    return [job(origin, Turn(messages), **more)]


def write(adapter, origin, name, **arguments):
    return adapter.write_tool(job(origin, ToolUse(name, arguments))).result


def read(adapter, origin, name, **arguments):
    return json.dumps(adapter.read_tool(ToolUse(name, arguments), origin))


def recalled(adapter, origin):
    return " ".join(memory.text for memory in adapter.recall("Asthma or an inhaler?", origin))


def all_that_is_shown(adapter, honcho, origin):
    """Recall, and the answer of every tool about every peer of the workspace."""
    peers = ["user", "ai", *(name for _, name in sorted(honcho.peers))]
    calls = [(name, more | {"peer": peer}) for peer in peers for name, more in READS]
    answers = [read(adapter, origin, name, **arguments) for name, arguments in calls]
    shown = " ".join([recalled(adapter, origin), *answers])
    return shown.replace("Asthma or an inhaler?", "")


def tell_secrets(adapter, honcho, origin):
    adapter.sync_turns(turn(origin, "I have asthma", "Carry your inhaler"))
    honcho.summaries[honcho.messages[-1]["session_id"]] = "They spoke of asthma."
    adapter.mirror(job(origin, Mirror("add", "user", "Diagnosis is asthma")))
    for peer in ("user", "ai"):
        write(adapter, origin, "honcho_conclude", conclusion="Mind the asthma", peer=peer)
        write(adapter, origin, "honcho_profile", card=["Inhaler for asthma"], peer=peer)
    honcho.derive()


def stored_earlier(honcho, session, peer, key="old"):
    """A turn, a conclusion and a card, as the first release stored them. Returns the id."""
    honcho.peers |= {("hermes", peer), ("hermes", "hermes")}
    members = honcho.sessions.setdefault(("hermes", session), {})
    members[peer] = {"observe_me": True, "observe_others": False}
    members["hermes"] = {"observe_me": False, "observe_others": True}
    place = {"space": "hermes", "session_id": session}
    for speaker, text, more in [
        (peer, "I had asthma as a child", {}),
        ("hermes", "An old inhaler, then", {"memspool_user": peer}),
    ]:
        metadata = {"memspool_key": key, **more}
        message = honcho._new(**place, peer_id=speaker, content=text, metadata=metadata)
        honcho.messages.append(message)
    scope = {"observer_id": "hermes", "observed_id": peer}
    honcho.conclusions.append(honcho._new(**place, **scope, content="Outgrew asthma"))
    honcho.cards["hermes", "hermes", peer] = ["Former asthma patient"]
    honcho.summaries[session] = "They recalled the asthma."
    return honcho.conclusions[-1]["id"]


@pytest.fixture
def connect(start, honcho):
    honcho.quotes_messages = True
    with ExitStack() as stack:
        yield lambda **block: stack.enter_context(
            start(dialecticMaxChars=0, **block).context.adapter("honcho")
        )


def test_the_probes_cover_every_tool():
    assert {name for name, _ in READS} == {tool.name for tool in TOOLS}


@pytest.mark.parametrize(
    ("mode", "teller", "other"),
    [
        ("directional", isolated("u1"), isolated("u2")),
        ("directional", isolated("u1"), OWNER),
        ("unified", isolated("u1"), in_gateway("u2")),
        ("directional", OWNER, isolated("u1")),
        ("directional", in_gateway("1"), in_gateway("2")),
        ("unified", in_gateway("u@x.com"), in_gateway("u.x@com")),
    ],
)
def test_no_recall_or_tool_shows_what_another_was_told(connect, honcho, mode, teller, other):
    adapter = connect(observationMode=mode)
    adapter.sync_turns(turn(other, "Good morning", "Hello"))
    tell_secrets(adapter, honcho, teller)
    shown = all_that_is_shown(adapter, honcho, other)
    assert "Good morning" in shown
    assert "asthma" not in shown
    assert "inhaler" not in shown
    own = recalled(adapter, teller)
    for text in ("I have asthma", "Diagnosis is", "spoke of asthma", "About you: Mind the"):
        assert text in own
    assert "Carry your inhaler" in read(adapter, teller, "honcho_search", query="inhaler")
    assert "Diagnosis is" in read(adapter, teller, "honcho_reasoning", query="Which diagnosis?")


@pytest.mark.parametrize(
    ("teller", "other"),
    [
        (isolated("u@x.com"), isolated("u.x@com")),
        (isolated("u-x-com"), isolated("u@x.com")),
        (isolated("u@x.com"), isolated("u-x-com")),
        (isolated("u1"), isolated(" u1 ")),
        (isolated("é" * 3000 + "1"), isolated("é" * 3000 + "2")),
        (isolated("." * 3000), isolated(":" * 3000)),
        (OWNER, isolated("owner")),
        (OWNER, in_gateway("owner")),
        (OWNER, isolated("hermes")),
        (OWNER, isolated(" ")),
        (isolated("owner"), OWNER),
    ],
)
def test_ids_that_cleaning_would_merge_stay_apart(connect, honcho, teller, other):
    adapter = connect()
    recalled(adapter, other)
    tell_secrets(adapter, honcho, teller)
    assert "asthma" not in recalled(adapter, other).replace("Asthma or an inhaler?", "")
    assert "asthma" not in read(adapter, other, "honcho_search", query="asthma")
    assert "Diagnosis is asthma" in recalled(adapter, teller)


@pytest.mark.parametrize("user", ["u@x.com", "один"])
def test_an_id_that_spells_anothers_peer_does_not_get_it(connect, honcho, user):
    adapter = connect()
    tell_secrets(adapter, honcho, isolated(user))
    assert "asthma" not in recalled(adapter, isolated(honcho.messages[0]["peer_id"]))


def test_the_owner_without_a_name_is_no_users_peer(connect, honcho):
    adapter = connect(peerName=None)
    tell_secrets(adapter, honcho, OWNER)
    assert honcho.messages[0]["peer_id"] == "user-default-shed"
    assert "asthma" not in recalled(adapter, isolated("user-default-shed"))
    elsewhere = Origin(session_id="t", cwd="/barn")
    assert "asthma" in read(adapter, elsewhere, "honcho_profile", peer="user-default-shed")


@pytest.mark.parametrize("other", [isolated("u2"), in_gateway("u2"), OWNER])
def test_anothers_id_or_peer_is_answered_as_an_unknown_one(connect, honcho, other):
    adapter = connect()
    tell_secrets(adapter, honcho, isolated("u1"))
    before = honcho.facts(), dict(honcho.cards)
    for name in [*(each["id"] for each in honcho.conclusions), "*", "unknown"]:
        answer = write(adapter, other, "honcho_conclude", delete_id=name)
        assert answer == {"error": f"No conclusion has the id {name}."}
        attempt = Sent(call="write_tool", key="k", tool="honcho_conclude", ref=name)
        adapter.forget(job(other, Forget((attempt,))))
    for peer in ("u1", honcho.messages[1]["peer_id"], "unknown"):
        refused = {"error": f"There is no peer {peer}. Try user or ai."}
        assert write(adapter, other, "honcho_conclude", conclusion="Lies", peer=peer) == refused
        assert write(adapter, other, "honcho_profile", card=["Lies"], peer=peer) == refused
    assert (honcho.facts(), honcho.cards) == before


def test_a_user_has_one_peer_whether_isolated_or_not(connect, honcho):
    adapter = connect()
    tell_secrets(adapter, honcho, isolated("42"))
    assert honcho.messages[0]["peer_id"] == "42"
    assert "Diagnosis is asthma" in recalled(adapter, in_gateway("42"))


@pytest.mark.parametrize("user", ["42", "u@x.com"])
def test_an_alias_joins_a_second_id_to_a_users_peer(connect, honcho, user):
    tell_secrets(connect(), honcho, in_gateway(user))
    adapter = connect(userPeerAliases={"second": honcho.messages[0]["peer_id"]})
    for origin in (in_gateway("second"), in_gateway(user)):
        assert "Diagnosis is asthma" in recalled(adapter, origin)


def test_the_mark_on_a_peer_keeps_its_other_metadata(connect, honcho):
    honcho.peers.add(("hermes", "u1"))
    honcho.peer_metadata["hermes", "u1"] = {"plan": "paid"}
    recalled(connect(), isolated("u1"))
    assert set(honcho.peer_metadata["hermes", "u1"]) == {"plan", "memspool_id"}


@pytest.mark.parametrize("block", [{"pinUserPeer": True}, {"userPeerAliases": {"u1": "owner"}}])
def test_settings_that_make_a_user_the_owner_are_followed(connect, start, honcho, block):
    adapter = connect(**block)
    tell_secrets(adapter, honcho, isolated("u1"))
    assert honcho.said() == [("owner", "I have asthma"), ("hermes", "Carry your inhaler")]
    reason = start(**block).context.provider("honcho").cannot_isolate
    assert ("pinUserPeer" in reason) if "pinUserPeer" in block else reason is None


@pytest.mark.parametrize(
    ("origin", "session", "peer"),
    [
        (isolated("u1"), "shed", "u1"),
        (isolated("u@x.com"), "shed", "u-x-com"),
        (in_gateway("u@x.com"), "agent-main-chat-dm-u-x-com", "u-x-com"),
    ],
)
def test_what_was_stored_under_hermess_names_is_still_found_and_changed(
    connect, honcho, origin, session, peer
):
    first, second, _ = (stored_earlier(honcho, session, peer) for _ in range(3))
    adapter = connect()
    for text in ("Outgrew asthma", "Former asthma patient", "They recalled the asthma"):
        assert text in recalled(adapter, origin)
        assert text in read(adapter, origin, "honcho_context")
    found = read(adapter, origin, "honcho_search", query="asthma inhaler")
    assert "as a child" in found
    assert "An old inhaler" in found
    assert "Former asthma" in read(adapter, origin, "honcho_profile")
    assert "Outgrew" in read(adapter, origin, "honcho_reasoning", query="Why?")
    assert first in read(adapter, origin, "honcho_conclude", list=True)
    assert first in read(adapter, origin, "honcho_conclude", list=True, query="asthma")

    assert write(adapter, origin, "honcho_conclude", delete_id=first) == {"result": "Deleted."}
    added = Sent(call="write_tool", key="k", tool="honcho_conclude", ref=second)
    earlier = Origin(**vars(origin) | {"isolated": None})
    assert adapter.forget(job(earlier, Forget((added,)))) == {}
    adapter.mirror(job(origin, Mirror("remove", "user", "", "Outgrew asthma")))
    assert honcho.facts() == []


def test_a_turn_whose_reply_was_lost_before_an_upgrade_is_not_sent_again(connect, honcho):
    stored_earlier(honcho, "agent-main-chat-dm-u-x-com", "u-x-com")
    connect().sync_turns(turn(in_gateway("u@x.com"), "Again", "Yes", key="old", in_doubt=True))
    assert len(honcho.messages) == 2


@pytest.mark.parametrize("origin", [OWNER, isolated("u2")])
def test_the_summary_of_a_session_that_users_shared_is_shown_to_none(connect, honcho, origin):
    for peer in ("u1", "u2", "owner"):
        stored_earlier(honcho, "shed", peer)
    honcho.latest_messages = 2 if origin is OWNER else 4
    assert "They recalled" not in recalled(connect(), origin)


def test_users_who_are_not_isolated_are_not_shown_a_shared_directorys_turns(connect, honcho):
    honcho.quotes_messages = False
    adapter = connect()
    u1, u2 = (Origin(session_id="s", user_id=user, cwd="/shed") for user in ("u1", "u2"))
    tell_secrets(adapter, honcho, u1)
    adapter.sync_turns(turn(u2, "I fence", "A fencer, then"))
    for origin in (u2, OWNER):
        assert "asthma" not in recalled(adapter, origin) + read(adapter, origin, "honcho_context")
    assert "inhaler" not in read(adapter, OWNER, "honcho_search", query="inhaler", peer="ai")
