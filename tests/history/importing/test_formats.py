"""The files of other tools, imported through the client."""

import copy
import io
import json
import os
import struct
import time
import zipfile
from pathlib import Path

import pytest

from memspool import InvalidInput
from memspool.history.importing import folders, formats
from memspool.history.importing.json_records import walk
from support.chat import assistant, tool_use, user
from support.transfer import imported, lines, said

MARCH, ISO = 1741944600, "2025-03-14T09:30:00Z"


def stored(home):
    """Each turn's origin, time and messages."""
    sql = "SELECT origin, created_at, payload FROM events WHERE kind = 'sync_turn' ORDER BY id"
    return [(json.loads(o), at, json.loads(p)["messages"]) for o, at, p in home.sql(sql)]


def dialogue(home):
    """Each turn as the texts of its messages, with a tool call as its name and brackets."""
    return [
        [
            m.get("text", "") + "".join(f"{c['name']}()" for c in m.get("tool_calls", ()))
            for m in messages
        ]
        for _, _, messages in stored(home)
    ]


def entries(home):
    sql = "SELECT user_id, created_at, payload FROM events WHERE kind = 'mirror_write' ORDER BY id"
    return [(who, at, json.loads(payload)["text"]) for who, at, payload in home.sql(sql)]


def import_once(client, source, **options):
    """Import, and check that a dry run foretells it and that a second import adds nothing."""
    foretold = imported(client, source, dry_run=True, **options)
    report, again = imported(client, source, **options), imported(client, source, **options)
    assert (foretold, report["problems"]) == (report, [])
    assert (again["turns"], again["entries"], again["queued"]) == (0, 0, 0)
    return report


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content if isinstance(content, str) else json.dumps(content))
    return data.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


def node(parent, role, *parts, kind="text", at=MARCH, **more):
    content = {"content_type": kind, "parts": list(parts)}
    return {
        "parent": parent,
        "message": {"author": {"role": role}, "create_time": at, "content": content, **more},
    }


def text(words, kind="text"):
    return {"type": kind, "text": words}


CITED = 'Try \ue200entity\ue202["city","Faro",0]\ue201.\ue200cite\ue202turn0news2\ue201【4†map】'
PHOTO, VOICE = {"content_type": "image_asset_pointer"}, {"content_type": "audio_asset_pointer"}
CHATGPT = {
    "conversation_id": "trip",
    "title": "A trip",
    "current_node": "i",
    "mapping": {
        "root": {"parent": None, "message": None},
        "a": node("root", "user", "be curt", metadata={"is_visually_hidden_from_conversation": 1}),
        "b": node("a", "user", "Where is it warm?"),
        "old": node("b", "assistant", "Oslo.", at=MARCH + 99),
        "c": node("b", "assistant", "hmm", kind="thoughts"),
        "d": node("c", "assistant", "warm places", recipient="web"),
        "e": node("d", "tool", "Faro, 21 degrees"),
        "f": node("e", "assistant", "?", kind="hologram"),
        "g": node("f", "assistant", CITED),
        "h": node(
            "g", "user", PHOTO, VOICE, {"content_type": "audio_transcription", "text": "Here?"}
        ),
        "i": node("h", "assistant", "Yes.", {"content_type": "scent"}, at=None),
    },
}
CHATGPT_TURNS = [
    ["Where is it warm?", "web()", "Faro, 21 degrees", "Try Faro."],
    ["[1 image] Here?", "Yes."],
]


def test_chatgpt_keeps_the_shown_branch_and_a_later_export_adds_what_is_new(home, offline):
    report = import_once(offline, json.dumps([CHATGPT]), user_id="u1")
    assert dialogue(home) == CHATGPT_TURNS
    origin, at, _ = stored(home)[0]
    assert [origin[key] for key in ("session_id", "title", "user_id")] == ["trip", "A trip", "u1"]
    assert at == MARCH
    assert report["left_out"] == {
        "texts that the program wrote itself": 1,
        "pieces of reasoning": 1,
        "messages of the type hologram": 1,
        "attached files and recordings": 1,
        "parts of the type scent": 1,
        "messages of abandoned branches": 1,
    }
    assert "Faro" in offline.session("new", "u1").prefetch("Where is it warm?")
    later = copy.deepcopy(CHATGPT) | {"current_node": "gone"}  # so the newest leaf counts
    later["mapping"] |= {
        "j": node("i", "user", "When?"),
        "k": node("j", "assistant", "May.", at=MARCH + 500),
    }
    circle = {
        "id": "c",
        "mapping": {"a": node("b", "user", "Hi"), "b": node("a", "assistant", "Ho")},
    }
    circle["current_node"] = "b"
    report = import_once(offline, json.dumps([later, later, circle], indent=1), user_id="u1")
    assert (report["known"], dialogue(home)[2:]) == (2, [["When?", "May."], ["Hi", "Ho"]])


def by(sender, id, parent, *blocks, **more):
    fields = {"uuid": id, "parent_message_uuid": parent, "sender": sender, "created_at": ISO}
    return fields | {"text": "a summary of the blocks", "content": list(blocks), **more}


WORKED = (
    {"type": "thinking", "thinking": "hmm"},
    {"type": "tool_use", "name": "repl", "input": {"code": "6*7"}},
    {"type": "tool_result", "name": "repl", "content": [text("42")]},
    {"type": "token_budget"},
    text("It is 42."),
)
ARTIFACT = '<antThinking>hmm</antThinking> <antArtifact type="text">Soft rain</antArtifact>'
CLAUDE_AI = [
    {
        "uuid": "sums",
        "account": {"uuid": "someone"},
        "chat_messages": [
            by("human", "typo", "0000", text("Six times sefen?")),
            by("human", "a", "0000", text("Six times seven?")),
            by("assistant", "b", "a", *WORKED),
            by("human", "c", "b", text(""), attachments=[{"extracted_content": "a long file"}]),
            by("assistant", "d", "c", text("That is a bill.")),
        ],
    },
    {
        "uuid": "poem",
        "chat_messages": [
            {"sender": "human", "text": "A poem"},
            {"sender": "assistant", "text": ARTIFACT},
        ],
    },
]


def test_claude_ai_in_its_new_form_and_its_old(home, offline):
    report = import_once(offline, json.dumps(CLAUDE_AI))
    assert dialogue(home) == [
        ["Six times seven?", "repl()", "42", "It is 42."],
        ["[file]", "That is a bill."],
        ["A poem", "Soft rain"],
    ]
    assert said(home)[0][:3] == ("sums", "", MARCH)
    assert (report["skipped"], report["left_out"]["parts of the type token_budget"]) == (1, 1)


def line(kind, id, parent, content=None, session="s", **more):
    fields = {"type": kind, "uuid": id, "parentUuid": parent, "sessionId": session, "cwd": "/w"}
    return fields | {"timestamp": ISO, "message": {"role": kind, "content": content}, **more}


def call(id):
    return [{"type": "tool_use", "id": id, "name": id, "input": {}}]


def result(id):
    return [{"type": "tool_result", "tool_use_id": id, "content": f"{id} done"}]


COMMAND = "<command-name>/review</command-name>\n<command-args>the docs</command-args>"
QUEUED = {"type": "queued_command", "commandMode": "prompt", "prompt": "Be quick"}
CLAUDE_CODE = [
    {"type": "queue-operation", "sessionId": "s", "data": [{"type": "user"}]},
    {"type": "system", "subtype": "start", "sessionId": "s", "content": "Not LangChain's"},
    line("user", "a", None, [text("<ide_opened_file>x.py</ide_opened_file>"), text("Fix it")]),
    line("assistant", "b", "a", [text("Looking. ")]),
    line("assistant", "c", "b", call("read")),
    line("assistant", "d", "c", call("grep")),
    line("user", "e", "c", result("read")),  # parallel calls fork the tree
    line("user", "f", "d", result("grep")),
    line("user", "side", None, "Search", isSidechain=True),
    line("assistant", "g", "f", [{"type": "thinking", "thinking": "hmm"}, text("Fixed.")]),
    line("user", "undone", "g", "Delete it"),
    line("assistant", "gone", "undone", [text("Deleted.")]),
    line("user", "h", "g", COMMAND),
    line("user", "i", "h", "The command's long prompt", isMeta=True),
    line("assistant", "j", "i", [text("They read well.")]),
    line("system", "k", None, logicalParentUuid="j"),
    line("user", "l", "k", "A summary", isCompactSummary=True),
    line("user", "m", "l", "<bash-stdout>x.py</bash-stdout>"),
    line("user", "n", "a line that was lost", "Ship it\n<system-reminder>Hush</system-reminder>"),
    line("attachment", "o", "n", attachment=QUEUED),
    line("assistant", "p", "o", [text("API Error: 500")], isApiErrorMessage=True),
    line("assistant", "q", "p", [text("Shipped.")]),
    {"type": "custom-title", "customTitle": "The fix", "sessionId": "s"},
]


def test_a_folder_of_claude_code_projects(home, offline, tmp_path):
    copied = [
        each | {"sessionId": "t", "forkedFrom": {"sessionId": "s"}} for each in CLAUDE_CODE[2:10]
    ]
    files = {
        "-w/s.jsonl": lines(*CLAUDE_CODE),
        "-w/t.jsonl": lines(*copied, line("user", "x", "g", "Why?", session="t")),
        "-w/s/subagents/agent-1.jsonl": lines(line("user", "y", None, "Look", isSidechain=True)),
        "-w/sessions-index.json": '{"version": 1}',
        "-w/empty.jsonl": "",
    }
    report = imported(offline, write(tmp_path / "projects", files))
    assert dialogue(home) == [
        ["Fix it", "Looking. read()grep()", "read done", "grep done", "Fixed."],
        ["/review the docs", "They read well."],
        ["Ship it"],
        ["Be quick", "Shipped."],
        ["Why?"],
    ]
    assert [stored(home)[0][0][key] for key in ("title", "cwd")] == ["The fix", "/w"]
    assert (report["sessions"], report["known"], report["broken"]) == (2, 1, 0)
    assert report["left_out"]["records of the type queue-operation"] == 1
    assert [Path(name).name for name in report["skipped_files"]] == [
        "empty.jsonl",
        "sessions-index.json",
    ]
    assert imported(offline, tmp_path / "projects")["turns"] == 0


def test_a_trace_that_hermes_wrote_knows_the_turns_that_came_live(home, offline):
    trace = pytest.importorskip("agent.trace_upload", reason="install hermes-agent==0.19.0")
    first = [user("Is it up?"), *tool_use("c1", "200"), assistant("It is.")]
    offline.session("h", "u1").sync_turn("Is it up?", "It is.", first)
    messages = [*first, user("[System: carry on]"), user("Thanks"), assistant("Welcome.")]
    report = import_once(offline, trace.build_trace_jsonl(messages, session_id="h", redact=False))
    assert (report["known"], dialogue(home)[1:]) == (1, [["Thanks", "Welcome."]])
    assert said(home)[1][:2] == ("h", "u1")


def item(kind, envelope="response_item", **payload):
    return {"timestamp": ISO, "type": envelope, "payload": {"type": kind, **payload}}


def prompt(*texts):
    return item("message", role="user", content=[text(each, "input_text") for each in texts])


def reply(words):
    return item("message", role="assistant", content=[text(words, "output_text")])


TAGGED = "<my_task>Tidy up</my_task>"
CODEX = [
    item(None, "session_meta", id="x", cwd="/w", source="cli"),
    item("message", role="developer", content=[text("Rules", "input_text")]),
    prompt("# AGENTS.md instructions for /w\n\nBe kind", "<new_context>1</new_context>"),
    prompt(TAGGED),
    item("user_message", "event_msg", message=TAGGED),
    item("reasoning", summary=[text("hmm", "summary_text")]),
    item("custom_tool_call", name="patch", call_id="1", input="-x"),
    item("custom_tool_call_output", call_id="1", output="applied"),
    item("ghost_snapshot", ghost_commit={}),
    reply("Tidied."),
    item("agent_message", "event_msg", message="Tidied."),
    prompt("Delete it"),
    reply("Deleted."),
    prompt("<turn_aborted>Stopped</turn_aborted>"),
    item("thread_rolled_back", "event_msg", num_turns=1),
    prompt("# Context from my IDE setup:\nx.py\n## My request for Codex:\nShip it\n"),
    reply("Shipped."),
]


def test_a_folder_of_codex_sessions(home, offline, tmp_path):
    old = [{"id": "old", "timestamp": ISO, "instructions": None}, {"record_type": "state"}]
    helper = item(None, "session_meta", id="y", source={"subagent": "review"})
    files = {
        "2025/03/14/rollout-1.jsonl": lines(*old, prompt("Hi")["payload"], reply("Ho")["payload"]),
        "2025/03/15/rollout-2.jsonl": lines(*CODEX),
        "2025/03/15/rollout-3.jsonl": lines(helper, prompt("Review this"), reply("Fine.")),
    }
    report = import_once(offline, write(tmp_path / "sessions", files), index_only=True)
    assert dialogue(home) == [
        ["Hi", "Ho"],
        [TAGGED, "patch()", "applied", "Tidied."],
        ["Ship it", "Shipped."],
    ]
    assert [each[:3] for each in said(home)[:2]] == [("old", "", MARCH), ("x", "", MARCH)]
    assert (report["skipped"], report["queued"]) == (2, 0)
    assert report["left_out"]["records of the type ghost_snapshot"] == 1


def test_a_codex_fork_adds_only_its_own_turns(home, offline, tmp_path):
    parent = [item(None, "session_meta", id="x"), prompt("Plan it"), reply("Planned.")]
    fork = item(None, "session_meta", id="y", forked_from_id="x")
    files = {
        "rollout-1.jsonl": lines(*parent, prompt("Use oak"), reply("Done.")),
        "rollout-2.jsonl": lines(fork, *parent, prompt("Use pine"), reply("Done.")),
    }
    folder = write(tmp_path / "sessions", files)
    assert [imported(offline, folder)["turns"] for _ in range(2)] == [3, 0]
    assert dialogue(home) == [["Plan it", "Planned."], ["Use oak", "Done."], ["Use pine", "Done."]]
    assert [each[0] for each in said(home)] == ["x", "x", "y"]


MEM0 = [
    {"id": "1", "memory": "Rows on Sundays", "user_id": "u1", "created_at": ISO, "role": "user"},
    {"id": "2", "memory": "Rows on Sundays", "user_id": "u2", "created_at": ISO},
    {"id": "3", "memory": "Likes figs", "user_id": "hermes-user", "created_at": ISO},
]
OPENMEMORY = {
    "user": {"id": "77", "user_id": "u3"},
    "memories": [
        {"id": "1", "user_id": "77", "content": words, "state": state, "created_at": ISO}
        for words, state in [("Has a boat", "paused"), ("Has a kite", "active")]
    ],
}


def test_facts_become_their_own_users_entries(home, offline):
    assert import_once(offline, json.dumps({"results": MEM0}))["entries"] == 3
    assert imported(offline, json.dumps(MEM0))["known"] == 3
    backup = zipped({"memories.json": OPENMEMORY, "memories.jsonl.gz": "the same again"})
    assert import_once(offline, backup)["left_out"]["deleted, archived and paused memories"] == 1
    assert entries(home) == [
        ("u1", MARCH, "Rows on Sundays"),
        ("u2", MARCH, "Rows on Sundays"),
        ("", MARCH, "Likes figs"),
        ("u3", MARCH, "Has a kite"),
    ]


def test_the_user_of_the_homes_mem0_is_the_owner(home, offline, caplog):
    home.write("mem0.json", json.dumps({"user_id": "u1"}))
    imported(offline, json.dumps([*MEM0[1:], MEM0[0] | {"memory": "Has a boat"}]))
    assert [user for user, _, _ in entries(home)] == ["u2", "", ""]
    assert "a user_id to 1 memory, which only that user recalls" in caplog.text


NOTES = """# Notes

## Boat
- **Berth:** 14
- **Owner:**
- Crew
  - two adults

### Engine
To start it:
```sh
# not a heading
prime 2**3
```

It runs
on diesel.
---

## Nothing yet
"""
BOAT = [
    "Boat: Berth: 14",
    "Boat: Crew\n  - two adults",
    "Boat: Engine: To start it: ```sh\n# not a heading\nprime 2**3\n```",
    "Boat: Engine: It runs\non diesel.",
]


def test_a_workspace_gives_an_entry_for_each_bullet_and_paragraph(home, offline, tmp_path):
    files = {
        "MEMORY.md": "\ufeff" + NOTES.replace("\n", "\r\n"),
        "SOUL.md": "Be kind",
        "memory/2025/2025-03-14.md": "# Friday\n* Oiled the winch",
        "memory/sails.md": "---\nname: sails\n---\n# Sails\n1. The jib is torn",
        "project/2025-03-01-a-post.md": "Not a note",
        "project/fixture.json": json.dumps([user("Not history")]),
    }
    report = import_once(offline, write(tmp_path / "workspace", files))
    *boat, daily, topic = entries(home)
    assert [words for _, _, words in boat] == BOAT
    assert (daily[2], topic[2]) == ("Oiled the winch (dated 2025-03-14)", "Sails: The jib is torn")
    assert time.localtime(daily[1]).tm_mday == 14
    skipped = [Path(name).name for name in report["skipped_files"]]
    assert skipped == ["SOUL.md", "2025-03-01-a-post.md", "fixture.json"]
    assert offline.forget(match="berth")["entries"] == 1
    with (tmp_path / "workspace/MEMORY.md").open("rb") as file:
        again = offline.import_history(file)
    assert (again["known"], again["forgotten"]) == (3, 1)
    assert imported(offline, zipped(files))["known"] == 5


def test_a_file_that_was_stored_and_forgotten_as_one_entry_stays_out(offline, tmp_path):
    offline.session("s").mirror("add", "memory", NOTES.strip())
    path = write(tmp_path, {"MEMORY.md": NOTES}) / "MEMORY.md"
    assert imported(offline, path)["known"] == 1
    offline.forget(match="berth")
    assert [imported(offline, path)[count] for count in ("entries", "forgotten")] == [0, 1]


class Pipe:
    def __init__(self, data):
        self.read = io.BytesIO(data).read


def test_of_an_accounts_zip_only_the_conversations_are_read(home, offline):
    files = {
        "export/conversations-000.json": [CHATGPT],
        "export/conversations-001.json": '[\n{"mapping": {\n"a": {\n',
        "export/user.json": {"id": "someone"},
        "export/file-1-uploaded.json": [user("Training data")],
        "__MACOSX/export/._user.json": "\0",
    }
    report = offline.import_history(Pipe(zipped(files)))
    assert dialogue(home) == CHATGPT_TURNS
    assert [Path(each["file"]).name for each in report["problems"]] == ["conversations-001.json"]
    assert len(report["skipped_files"]) == 2


def test_a_zip_that_is_too_large_or_damaged_adds_nothing(home, offline, monkeypatch):
    files = {"conversations.json": [CHATGPT]}
    with pytest.raises(InvalidInput, match="damaged or cut short"):
        imported(offline, zipped(files)[:-30])
    flipped = zipped(files, zipfile.ZIP_STORED).replace(b"Faro", b"Fara")
    assert "damaged" in imported(offline, flipped)["problems"][0]["cause"]
    assert "unusual" in imported(offline, zipped(files, zipfile.ZIP_BZIP2))["problems"][0]["cause"]
    swollen = bytearray(zipped(files))
    struct.pack_into("<I", swollen, swollen.index(b"PK\1\2") + 24, 2**27)  # its unpacked size
    with pytest.raises(InvalidInput, match="the limit for this zip is 104,857,600; if you trust"):
        imported(offline, bytes(swollen))
    monkeypatch.setattr(folders, "ZIP_LIMIT", 100_000)
    with pytest.raises(InvalidInput, match="the limit for this zip is 100,000"):
        imported(offline, zipped(files | {"more.json": " " * 100_000}))
    assert stored(home) == []


@pytest.mark.parametrize(
    "content",
    ['{"name": "left-pad"}', "a,b\n1,2\n", "[1, 2]", zipped({"a.json": {"b": 1}, "c.png": ""})],
    ids=range(4),
)
def test_an_unknown_file_is_told_what_can_be_read(offline, content):
    with pytest.raises(InvalidInput, match=r"Memspool reads ChatGPT's export, .*Markdown memory"):
        imported(offline, content)


def with_one_value_changed(value):
    """Yield copies of a JSON value in which one value, at any depth, is of another type."""
    places = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for place in places:
        for other in (None, [7], *with_one_value_changed(value[place])):
            changed = value.copy()
            changed[place] = other
            yield changed


@pytest.mark.parametrize(
    "sound", [[CHATGPT], CLAUDE_AI, CLAUDE_CODE, CODEX, MEM0, [OPENMEMORY]], ids=range(6)
)
def test_a_value_of_the_wrong_type_crashes_no_reader(sound):
    for changed in (each for record in sound for each in with_one_value_changed(record)):
        items, _ = formats.read_json(walk(io.BytesIO(lines(*sound[:2], changed).encode())))
        assert list(items)


SAMPLES = os.environ.get("IMPORT_SAMPLES_DIR")
EXPECTED = json.loads(Path(SAMPLES, "expected.json").read_text()) if SAMPLES else {"none": {}}


@pytest.mark.skipif(not SAMPLES, reason="set IMPORT_SAMPLES_DIR to a folder with expected.json")
@pytest.mark.parametrize(("name", "expected"), EXPECTED.items(), ids=list(EXPECTED))
def test_a_sample_imports_to_its_expected_result(home, offline, name, expected):
    import_once(offline, Path(SAMPLES, name))
    turns, facts = stored(home), entries(home)
    sides = [[messages[0]["text"], messages[-1]["text"]] for _, _, messages in turns]
    assert sides == expected.get("turns", [])
    assert sorted(words for _, _, words in facts) == sorted(expected.get("entries", []))
    assert not [word for word in expected.get("absent", ()) if word in str((turns, facts))]
    origin = turns[0][0] if turns else {"user_id": facts[0][0]}
    sessions = list(dict.fromkeys(each["session_id"] for each, _, _ in turns))
    found = {
        "session": origin.get("session_id"),
        "sessions": len(sessions) if type(expected.get("sessions")) is int else sessions,
        "title": origin.get("title"),
        "cwd": origin.get("cwd"),
        "user": origin.get("user_id"),
        "first_at": (turns or facts)[0][1],
        "tool_calls": sum(len(m.get("tool_calls", ())) for *_, some in turns for m in some),
    }
    assert expected == expected | {key: found[key] for key in found.keys() & expected.keys()}
