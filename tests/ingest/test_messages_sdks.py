"""The real SDKs' objects, and their JSON dumps, through the client."""

import dataclasses
import datetime
import io
import json

import pytest

from memspool import InvalidInput
from memspool.events import decode_turn

pytestmark = pytest.mark.newest

ASKED, ANSWER = "Which wood?", "Use pine."
SHED = '{"shed": 2}'
PNG = b"\x89PNG hmm"
TEXT = {"type": "text", "text": ANSWER}


def needs(module):
    return pytest.importorskip(module, reason=f"needs {module}; run scripts/check-newest")


@pytest.fixture
def stored(home, offline):
    """Runs a write in a new session, and returns the outline of what it stored."""
    count = 0

    def run(write):
        nonlocal count
        count += 1
        before = len(home.turns())
        write(offline.session(f"s{count}", f"u{count}"))
        rows = home.sql("SELECT payload FROM events WHERE kind = 'sync_turn' ORDER BY id")
        assert "hmm" not in str(rows)
        return [
            (m.role, m.text, *(each for c in m.tool_calls for each in (c.name, c.arguments)))
            for (payload,) in rows[before:]
            for m in decode_turn(payload).messages
        ]

    return run


@pytest.fixture
def check(stored, offline):
    """Checks a transcript and each dump of it, by `end`, by `sync_turn` and by an import."""

    def run(expected, objects, *dumps):
        asked, answer = expected[0][1], expected[-1][1]
        for messages in (objects, *dumps):
            assert stored(lambda s, m=messages: s.end(m)) == expected
            both = stored(lambda s, m=messages: (s.sync_turn(asked, answer, m), s.end(m)))
            assert both == expected
        for dump in dumps:
            file = io.BytesIO(json.dumps(dump).encode())
            imported = stored(
                lambda s, f=file: offline.import_history(f, user_id=s._origin.user_id)
            )
            assert imported == expected

    return run


def dumped(value, **how):
    def as_json(model):
        return model.model_dump(mode="json", **how)

    return json.loads(json.dumps(value, default=as_json))


def dumps_of(objects):
    return dumped(objects), dumped(objects, exclude_none=True, by_alias=True)


def test_openai_chat(check, stored):
    chat = needs("openai.types.chat")

    def completion(**message):
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}}
        return chat.ChatCompletion(
            id="1", created=1, model="m", object="chat.completion", choices=[choice]
        )

    calls = [
        {"id": "a", "type": "function", "function": {"name": "stock", "arguments": SHED}},
        {"id": "b", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}},
    ]
    reply = completion(content=ANSWER, reasoning_content="hmm")
    messages = [
        {"role": "system", "content": "hmm"},
        {"role": "user", "content": ASKED},
        completion(tool_calls=calls).choices[0].message,
        {"role": "tool", "tool_call_id": "a", "content": "pine"},
        {"role": "tool", "tool_call_id": "b", "content": [{"type": "text", "text": "1"}]},
        reply,
    ]
    work = [("assistant", "", "stock", SHED, "sql", "SELECT 1"), ("tool", "pine"), ("tool", "1")]
    check([("user", ASKED), *work, ("assistant", ANSWER)], messages, *dumps_of(messages))
    audio = {"id": "1", "data": "hmm", "expires_at": 1, "transcript": ANSWER}
    for side in (reply, completion(refusal=ANSWER), completion(audio=audio).choices[0].message):
        assert stored(lambda s, a=side: s.sync_turn(ASKED, a))[1:] == [("assistant", ANSWER)]
    chunk = chat.ChatCompletionChunk(
        id="1", created=1, model="m", object="chat.completion.chunk", choices=[]
    )
    with pytest.raises(InvalidInput, match="ChatCompletionChunk"):
        stored(lambda s: s.sync_turn(ASKED, chunk))


def test_openai_responses(check, stored):
    responses = needs("openai.types.responses")
    done = {"status": "completed"}
    text = {"type": "output_text", "text": ANSWER, "annotations": []}
    thought = [{"type": "reasoning_text", "text": "hmm"}]
    response = responses.Response(
        id="1",
        created_at=1,
        model="m",
        object="response",
        parallel_tool_calls=True,
        tool_choice="auto",
        tools=[],
        output=[
            {"type": "reasoning", "id": "r", "summary": [], "content": thought},
            {"type": "image_generation_call", "id": "i", "result": "hmm", **done},
            {"type": "mcp_list_tools", "id": "l", "server_label": "hmm", "tools": []},
            {"type": "file_search_call", "id": "f", "queries": ["wood"], **done},
            {"type": "message", "id": "m", "role": "assistant", "content": [text], **done},
        ],
    )
    call = responses.ResponseFunctionToolCall(
        type="function_call", call_id="a", name="stock", arguments=SHED
    )
    picture = {"type": "input_image", "image_url": "https://example.com/hmm.png"}
    messages = [
        {"role": "user", "content": [{"type": "input_text", "text": ASKED}, picture]},
        call,
        {"type": "function_call_output", "call_id": "a", "output": "pine"},
        *response.output,
    ]
    own = [("assistant", "", "stock", SHED), ("tool", "pine")]
    hosted = [
        ("assistant", "", "image_generation", "{}"),
        ("tool", "[image]"),
        ("assistant", "", "file_search", '{"queries": ["wood"]}'),
        ("assistant", ANSWER),
    ]
    check([("user", f"[1 image] {ASKED}"), *own, *hosted], messages, *dumps_of(messages))
    for side in (response, response.output, dumped(response)):
        assert stored(lambda s, a=side: s.sync_turn(ASKED, a)) == [("user", ASKED), *hosted]


def test_anthropic(check, stored):
    types = needs("anthropic.types")

    def response(*content):
        usage = {"input_tokens": 1, "output_tokens": 1}
        return types.Message(
            id="1", model="m", role="assistant", type="message", usage=usage, content=list(content)
        )

    thinking = {"type": "thinking", "thinking": "hmm", "signature": "hmm"}
    page = {"type": "web_search_result", "title": "Pine", "url": "u", "encrypted_content": "hmm"}
    first = response(
        thinking,
        {"type": "server_tool_use", "id": "w", "name": "web_search", "input": {"query": "wood"}},
        {"type": "web_search_tool_result", "tool_use_id": "w", "content": [page]},
        {"type": "text", "text": "Checking."},
        {"type": "tool_use", "id": "a", "name": "stock", "input": {"shed": 2}},
    )
    reply = response(thinking, {"type": "redacted_thinking", "data": "hmm"}, TEXT)
    result = {"type": "tool_result", "tool_use_id": "a", "content": "pine"}
    messages = [
        {"role": "user", "content": ASKED},
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": [result, types.TextBlock(type="text", text="No cedar")]},
        reply,
    ]
    expected = [
        ("user", ASKED),
        ("assistant", "", "web_search", '{"query": "wood"}'),
        ("tool", '{"title": "Pine", "type": "web_search_result", "url": "u"}'),
        ("assistant", "Checking.", "stock", SHED),
        ("tool", "pine"),
        ("user", "No cedar"),
        ("assistant", ANSWER),
    ]
    check(expected, messages, *dumps_of(messages))
    for side in (reply, reply.content):
        assert stored(lambda s, a=side: s.sync_turn(ASKED, a)) == [expected[0], expected[-1]]
    assert stored(lambda s: s.sync_turn(ASKED, first)) == expected[:4]


def test_gemini(check, stored, offline):
    types = needs("google.genai.types")
    part = types.Part
    reply = types.ModelContent([part(text="hmm", thought=True), part(text=ANSWER)])
    question = types.UserContent([ASKED, part.from_bytes(data=PNG, mime_type="image/png")])
    messages = [
        question,
        types.ModelContent(
            [
                part.from_executable_code(code="1+1", language="PYTHON"),
                part.from_code_execution_result(outcome="OUTCOME_OK", output="2"),
                part.from_function_call(name="stock", args={"shed": 2}),
            ]
        ),
        types.Content(
            role="tool", parts=[part.from_function_response(name="stock", response={"pine": 4})]
        ),
        reply,
    ]
    expected = [
        ("user", f"[1 image] {ASKED}"),
        ("assistant", "", "code_execution", '{"code": "1+1"}'),
        ("tool", "2"),
        ("assistant", "", "stock", SHED),
        ("tool", '{"pine": 4}'),
        ("assistant", ANSWER),
    ]
    check(expected, messages, *dumps_of(messages))
    response = types.GenerateContentResponse(candidates=[types.Candidate(content=reply)])
    assert stored(lambda s: s.sync_turn(question, response)) == [expected[0], expected[-1]]
    blocked = types.GenerateContentResponse(prompt_feedback={"block_reason": "SAFETY"})
    assert stored(lambda s: s.sync_turn(part(text=ASKED), blocked)) == [("user", ASKED)]
    assert ANSWER in offline.session("later", "u1").prefetch(question)


def test_langchain(check, stored):
    lc, load = needs("langchain_core.messages"), needs("langchain_core.load")
    streamed = {"type": "tool_use", "id": "a", "name": "stock", "input": {}}
    messages = [
        lc.SystemMessage("hmm"),
        lc.HumanMessage(ASKED),
        lc.AIMessage(
            [{"type": "reasoning", "reasoning": "hmm"}, streamed],
            tool_calls=[{"id": "a", "name": "stock", "args": {"shed": 2}}],
        ),
        lc.ToolMessage("pine", tool_call_id="a", artifact="hmm"),
        lc.AIMessageChunk("Use ", additional_kwargs={"reasoning_content": "hmm"})
        + lc.AIMessageChunk("pine."),
    ]
    expected = [
        ("user", ASKED),
        ("assistant", "", "stock", SHED),
        ("tool", "pine"),
        ("assistant", ANSWER),
    ]
    dumps = dumped(messages), lc.messages_to_dict(messages), load.dumpd(messages)
    check(expected, messages, *dumps)
    assert stored(lambda s: s.sync_turn(messages[1], messages)) == expected
    assert stored(lambda s: s.end([("human", ASKED), ("ai", ANSWER)])) == expected[::3]


def test_pydantic_ai(check, stored):
    ai = needs("pydantic_ai.messages")

    @dataclasses.dataclass
    class Stock:
        counted: datetime.date

    picture = ai.BinaryContent(PNG, media_type="image/png")
    prompt = ai.UserPromptPart([ASKED, picture, ai.CachePoint()])
    found = [Stock(datetime.date(2025, 3, 14)), picture]
    messages = [
        ai.ModelRequest([ai.SystemPromptPart("hmm"), prompt]),
        ai.ModelResponse([ai.ThinkingPart("hmm"), ai.ToolCallPart("stock", "{}", "a")]),
        ai.ModelRequest([ai.RetryPromptPart("Name a shed", tool_name="stock", tool_call_id="a")]),
        ai.ModelResponse([ai.ToolCallPart("stock", {"shed": 2}, "b")]),
        ai.ModelRequest([ai.ToolReturnPart("stock", found, "b")]),
        ai.ModelResponse([ai.TextPart("Oak")]),
        ai.ModelRequest([ai.RetryPromptPart("hmm, try again")]),
        ai.ModelResponse([ai.TextPart(ANSWER)]),
    ]
    expected = [
        ("user", f"[1 image] {ASKED}"),
        ("assistant", "", "stock", "{}"),
        ("tool", "Name a shed"),
        ("assistant", "", "stock", SHED),
        ("tool", '[1 image] {"counted": "2025-03-14"}'),
        ("assistant", "Oak"),
        ("assistant", ANSWER),
    ]
    check(expected, messages, json.loads(ai.ModelMessagesTypeAdapter.dump_json(messages)))
    assert stored(lambda s: s.sync_turn(prompt.content, messages)) == expected
