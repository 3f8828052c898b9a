"""What holds of cleaning, splitting and searching, whatever the text."""

import json
import sqlite3
import uuid
from contextlib import closing
from itertools import groupby
from operator import attrgetter
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, assume, example, given, settings
from hypothesis import strategies as st
from sqlalchemy import delete, func, select

from memspool.events import Origin, Turn, decode_turn, encode
from memspool.ingest.cleaning import Cleaner
from memspool.journal.schema import EVENTS, PASSAGES
from memspool.journal.search import passages
from memspool.journal.search.searcher import Bounds
from memspool.providers.outcomes import TooLarge, Unavailable
from memspool.providers.parts import Said, send_in_parts
from memspool.text.terms import terms
from support.queue import searcher_for

SECRET = "my-own-key-of-no-known-shape"
CLEANER = Cleaner(2**23, (SECRET,))
TROUBLE = (
    *("\x00", "\ud800", "\udc00", "\r\n", "'", '"', "\\", "%", "_", ";--", ":now", "%s", "?"),
    *(" OR ", " NOT ", "NEAR(", "*", "^", "-", "terms:", "{", "&", "|", "!", "<->", "ß", "İ", "猫"),
    *("<memory-context>", "</memory-context>", "data:image/png;base64,", "password: ", "Bearer "),
)
ANYTHING = st.lists(st.sampled_from(TROUBLE) | st.text(max_size=8), max_size=12).map("".join)
PLAIN = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\x00<"), max_size=15)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.binary(max_size=3) | ANYTHING,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ANYTHING, inner, max_size=3),
    max_leaves=5,
)
on_one_journal = settings(
    max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


@example("user", "a\x00b", "\ud800")
@given(st.sampled_from(["user", "assistant", "tool"]), JSON, JSON)
def test_any_message_can_be_stored_and_read_back(role, content, arguments):
    call = {"id": "1", "function": {"name": "f", "arguments": arguments}}
    turn = Turn((CLEANER.message({"role": role, "content": content, "tool_calls": [call]}),))
    assert decode_turn(encode(turn).encode().decode()) == turn
    assert "\x00" not in turn.messages[0].text + turn.messages[0].tool_calls[0].arguments


@given(PLAIN)
def test_text_too_short_for_a_credential_is_unchanged(text):
    assume("pass" not in text.lower() and "pwd" not in text.lower() and "://" not in text)
    assert CLEANER.text(text) == text


@given(ANYTHING, ANYTHING, st.sampled_from([str, lambda text: {text: [text]}]))
def test_the_users_own_key_is_never_kept(before, after, wrap):
    assert SECRET not in json.dumps(CLEANER.value(wrap(f"{before} {SECRET} {after}")))


@given(PLAIN, PLAIN, PLAIN)
def test_an_injected_block_goes_and_what_is_around_it_stays(before, recalled, after):
    cleaned = CLEANER.text(f"{before}<memory-context>{recalled}</memory-context>{after}")
    assert cleaned.split() == CLEANER.text(f"{before}\n\n{after}").split()


@given(
    st.lists(
        st.tuples(st.text("ab .\n。", min_size=1, max_size=9), st.integers(1, 150)), max_size=4
    ),
    st.integers(50, 2000),
    st.integers(200, 2000),
    st.sets(st.integers(0, 30)),
)
def test_parts_arrive_whole_once_and_in_order(texts, our_limit, real_limit, failing_calls):
    said = [Said(f"role {n}", text * times) for n, (text, times) in enumerate(texts)]
    steps, calls, arrived = {}, [], []
    job = SimpleNamespace(key="k", steps=SimpleNamespace(get=steps.get, record=steps.__setitem__))

    def send(key, part):
        calls.append(key)
        if len(calls) in failing_calls:
            raise Unavailable("down")
        size = sum(len(message.text) for message in part)
        assert size <= our_limit
        if size > real_limit:
            raise TooLarge("413")
        arrived.append((key, part))
        return [key]

    refs = None
    while refs is None:
        try:
            refs = send_in_parts(job, said, our_limit, send)
        except Unavailable:
            continue
    by_role = groupby((message for _, part in arrived for message in part), attrgetter("role"))
    assert [Said(role, "".join(m.text for m in parts)) for role, parts in by_role] == said
    assert refs == [key for key, _ in arrived]
    assert len(set(refs)) == len(refs)


@given(st.text(st.characters(max_codepoint=127)))
def test_a_word_has_the_same_terms_whatever_script_stands_beside_it(text):
    assert terms(f"{text} 猫") == [*terms(text), "猫"]


@on_one_journal
@given(ANYTHING, ANYTHING)
def test_any_message_is_searched_as_words(offline, said, asked):
    user = uuid.uuid4().hex
    offline.session("before", user).sync_turn(said, "")
    held = set(terms(CLEANER.text(said)))
    for _ in ("while it is new", "once the index has taken it"):
        for message in (asked, said):
            context, ranked = offline.session("after", user)._recall(message)
            found = any(each.matched for each in ranked.candidates)
            assert found == bool(held & ranked.query.weights.keys())
            assert "<memory-context" not in context
        assert bool(context) == found
        offline.session("filler", "another").sync_turn("The end. " * 2500, "")


WORDS = st.sets(st.sampled_from(["fig", "lime", "pear", "plum"]), min_size=1).map(sorted)


@on_one_journal
@given(st.lists(st.tuples(WORDS, st.booleans(), st.booleans()), max_size=45), WORDS)
def test_a_search_finds_just_the_users_passages_that_remain(offline, home, notes, asked):
    runtime, user, expected = offline._runtime, uuid.uuid4().hex, []
    offline.session("s").sync_turn("Something for the passages to belong to", "")
    runtime.catch_up()
    with runtime.database.write(durable=False) as tx:
        event = tx.execute(select(func.max(EVENTS.c.id))).scalar()
        doomed = []
        for words, is_mine, is_removed in notes:
            owner, excerpts = user if is_mine else "another", passages.of_note("", " ".join(words))
            passages.add(
                tx, event, "default", Origin(session_id="s", user_id=owner), None, excerpts, 0
            )
            if is_removed:
                doomed.append(tx.execute(select(func.max(PASSAGES.c.id))).scalar())
            elif is_mine and set(words) & set(asked):
                expected.append(tx.execute(select(func.max(PASSAGES.c.id))).scalar())
        tx.execute(delete(PASSAGES).where(PASSAGES.c.id.in_(doomed)))
    with runtime.database.read() as tx:
        asker = Origin(session_id="s", user_id=user)
        searcher = searcher_for(tx, runtime.database, asker, Bounds())
        listed = {each for found in searcher.holders(tx, asked).values() for each in found.leads}
        assert sorted(listed) == expected


def test_a_users_one_passage_is_found_behind_hundreds_of_better_ones_of_others(offline):
    offline.session("hers", "ann").sync_turn("A fig, and other things besides", "")
    crowd = [{"role": "user", "content": f"fig lime {number}"} for number in range(400)]
    offline.session("his", "bob").end(crowd)
    assert "besides" in offline.session("new", "ann").prefetch("fig lime")


@pytest.mark.sqlite
def test_the_index_holds_nothing_of_passages_removed_before_or_after_it_took_them(offline, home):
    for number in range(100):
        offline.session(f"s{number}").sync_turn(f"word{number}", "")
    home.sql("DELETE FROM passages WHERE id % 2 = 0")
    for number in range(100, 128):
        offline.session(f"s{number}").sync_turn(f"word{number}", "")
    home.catch_up()
    with closing(sqlite3.connect(home.journal)) as database:
        database.execute("CREATE VIRTUAL TABLE temp.v USING fts5vocab(main, passage_index, row)")
        indexed = {term for (term,) in database.execute("SELECT term FROM v")}
        database.execute(
            "INSERT INTO passage_index (passage_index, rank) VALUES ('integrity-check', 0)"
        )
    assert indexed == {f"u1xword{n}" for n in range(128) if n % 2 == 0 or n >= 100}
