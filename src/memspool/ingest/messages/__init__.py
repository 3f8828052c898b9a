"""Reads messages as they come, and returns them as dicts in OpenAI's Chat format.

It knows OpenAI's Chat and Responses, Anthropic, Gemini, LangChain and pydantic-ai, as dicts and as
the SDKs' objects. This module finds a message's role and content, and `parts` reads the content.
Parts that hold reasoning are dropped here. The text is not cleaned yet: `Cleaner` does that.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from memspool.errors import InvalidInput
from memspool.ingest.messages import parts
from memspool.ingest.messages.parts import Call, Piece, Result, Words
from memspool.ingest.messages.values import Fields, check_depth, fields_of, first, tag, unknown

ChatMessage = Mapping[str, Any]
"""A dict whose `role` is user, assistant or tool, and whose content is text or plain data."""

_ROLES = {
    **dict.fromkeys(("user", "human", "request"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "response"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
    **dict.fromkeys(("system", "developer", "session_meta", "remove"), "system"),
}
_CHAT_ROLES = ("user", "assistant", "tool")
_SAID_IN = frozenset({"content", "parts", "tool_calls", "function_call", "refusal", "audio"})
# A message with no more than these is empty. With any other key, its words may be under that one.
_SAYS_NOTHING = frozenset(
    {"role", "type", "id", "name", "tool_call_id", "annotations", "reasoning", "reasoning_content"}
)
_ADVICE = "; give a dict with a role and content, or a message of a supported SDK"


def read(raw: object, depth: int = 0) -> list[ChatMessage]:
    """Read one entry of a transcript: a message, a Responses item, or a whole response.

    It may hold several messages, as tool results and the user's words do in Anthropic's format, or
    none, as a system message does. An unknown shape raises `InvalidInput`.
    """
    if (messages := _messages(raw, depth)) is not None:
        return messages
    fields = fields_of(raw)
    is_item = tag(fields, "type") and "role" not in fields
    pieces = parts.known_part(raw) if is_item else None
    if pieces is None or any(isinstance(piece, Words) for piece in pieces):  # nobody's words
        raise unknown("a message", raw, _ADVICE)
    return _grouped("assistant", pieces, {})


def read_side(side: object, role: str) -> list[ChatMessage]:
    """Read what one side of a turn said: text, parts, messages or a whole response."""
    is_list = isinstance(side, list | tuple)
    messages: list[ChatMessage] = []
    pieces: list[Piece] = []
    for each in side if isinstance(side, list | tuple) else [side]:
        if not isinstance(each, list | tuple) and (found := _messages(each)) is not None:
            messages += [*_grouped(role, pieces, {}), *found]
            pieces = []
        elif is_list or not isinstance(each, Mapping) or parts.known_part(each) is not None:
            pieces += parts.pieces_of([each])
        else:
            raise unknown("a message", each, _ADVICE)
    return joined([*messages, *_grouped(role, pieces, {})])


def joined(messages: Iterable[ChatMessage]) -> list[ChatMessage]:
    """Join the pieces of a streamed reply, each of which is a message in Gemini's history."""
    whole: list[ChatMessage] = []
    for are_pieces, run in groupby(messages, key=lambda message: bool(message.get("_is_piece"))):
        if are_pieces:
            pieces = list(run)
            whole.append({**pieces[0], "content": "".join(each["content"] for each in pieces)})
        else:
            whole += run
    return whole


def is_plain(raw: object) -> bool:
    """Say whether this is already a Chat dict of plain text, as most messages are."""
    if type(raw) is not dict or raw.get("role") not in _CHAT_ROLES or "function_call" in raw:
        return False
    content, calls = raw.get("content"), raw.get("tool_calls")
    if not calls:
        return type(content) is str and content != ""
    has_text = content is None or type(content) is str
    return has_text and type(calls) is list and all(map(_is_plain_call, calls))


def _is_plain_call(call: object) -> bool:
    function = call.get("function") if type(call) is dict else None
    return type(function) is dict and type(function.get("arguments")) is str


def _messages(raw: Any, depth: int = 0) -> list[ChatMessage] | None:
    """Read a message or a response, or return None if this is neither."""
    if is_plain(raw):
        return [raw]
    check_depth(depth)
    fields = _unwrapped(raw)
    if (role := _role_of(fields)) is None:
        return _response(fields, depth + 1)
    # LangChain's summary of a long conversation stands in a message of the user's.
    if role == "system" or fields_of(fields.get("additional_kwargs")).get("lc_source"):
        return []
    if _SAID_IN.isdisjoint(fields) and not _SAYS_NOTHING.issuperset(fields):
        raise unknown("a message", raw, _ADVICE)
    return _grouped(role, _pieces(role, fields), fields)


def _response(fields: Fields, depth: int) -> list[ChatMessage] | None:
    """Read a whole response of OpenAI's or Gemini's. Of several answers, the first counts."""
    if choices := _list_in(fields, "choices"):
        return _messages(fields_of(choices[0]).get("message"), depth)
    if tag(fields, "object") == "response":
        return [message for item in _list_in(fields, "output") for message in read(item, depth)]
    if candidates := _list_in(fields, "candidates"):
        answer = fields_of(candidates[0])
        if first(answer, "content", "finish_reason", "finishReason") is not None:
            pieces = _parts(fields_of(answer.get("content")).get("parts"))
            return _grouped("assistant", pieces, {"role": "model"})
    return [] if first(fields, "prompt_feedback", "promptFeedback") else None  # Gemini refused


def _unwrapped(raw: object) -> Fields:
    """Return a message's fields, from inside any of the forms in which LangChain writes one."""
    if isinstance(raw, list | tuple) and len(raw) == 2 and isinstance(raw[0], str):
        return {"role": raw[0], "content": raw[1]}
    fields = fields_of(raw)
    inner = fields.get("kwargs" if tag(fields, "type") == "constructor" else "data")
    if isinstance(inner, Mapping) and "content" in inner and "role" not in fields:
        return {"type": fields.get("type"), **inner}
    return fields


def _role_of(fields: Fields) -> str | None:
    if fields.get("role") is not None:
        return _ROLES.get(tag(fields, "role").strip().lower())
    if "parts" in fields:  # pydantic-ai has a kind, and Gemini takes no role to mean the user
        return _ROLES.get(tag(fields, "kind") or "user")
    if "content" in fields:
        return _ROLES.get(tag(fields, "type").removesuffix("MessageChunk").lower())
    return None


def _list_in(fields: Fields, name: str) -> Sequence[Any]:
    value = fields.get(name)
    return value if isinstance(value, list | tuple) else ()


def _pieces(role: str, fields: Fields) -> list[Piece]:
    content = fields.get("content")
    if not content and fields.get("parts"):
        pieces = _parts(fields["parts"])
    elif role == "tool":
        result = parts.result_content(content)
        return [Result(fields.get("tool_call_id"), fields.get("name"), result)]
    else:
        pieces = parts.pieces_of(content)
    if not pieces:
        pieces = parts.pieces_of(_said_instead(fields))
    listed = fields.get("tool_calls") or ()
    if not isinstance(listed, list | tuple):
        raise InvalidInput("a message's tool_calls must be a list")
    others = [*_list_in(fields, "invalid_tool_calls"), fields.get("function_call")]
    calls = [parts.call_of(call) for call in (*listed, *filter(None, others))]
    # LangChain lists again, and parsed, the calls that are among the parts.
    ids = {str(call.id) for call in calls}
    return [*(p for p in pieces if not (isinstance(p, Call) and str(p.id) in ids)), *calls]


def _parts(given: object) -> list[Piece]:
    pieces: list[Piece] = []
    for part in given if isinstance(given, list | tuple) else [given or ""]:
        found = parts.pieces_of(part) if isinstance(part, str) else parts.known_part(part)
        if found is None:
            raise unknown("a part of a message", part)
        pieces += found
    return pieces


def _said_instead(fields: Fields) -> object:
    """Return the refusal or the speech that an OpenAI message has in place of content."""
    extras = fields_of(fields.get("additional_kwargs"))
    if audio := fields.get("audio") or extras.get("audio"):
        return tag(fields_of(audio), "transcript") or [{"type": "audio"}]
    return tag(fields, "refusal") or tag(extras, "refusal")


def _grouped(role: str, pieces: list[Piece], source: Fields) -> list[ChatMessage]:
    """Make messages of the pieces: words with the calls that follow them, and each result alone."""
    if role == "user":  # the results answer the message before, and the words come after them
        pieces = sorted(pieces, key=lambda piece: not isinstance(piece, Result))
    messages: list[dict[str, Any]] = []
    for piece in pieces:
        last = messages[-1] if messages and messages[-1]["role"] != "tool" else None
        if isinstance(piece, Result):
            messages.append(_message("tool", piece.content, piece.name, piece.id))
            continue
        if last is None or (isinstance(piece, Words) and last["tool_calls"]):
            messages.append(last := _message(role, [], source.get("name")))
            last["_compressed_summary"] = source.get("_compressed_summary")
        if isinstance(piece, Words):
            last["content"].append(piece.part)
        else:
            function = {"name": piece.name, "arguments": piece.arguments}
            last["tool_calls"].append({"id": piece.id, "function": function})
    for message in messages:
        match message["content"]:
            case [str(text)]:
                message["content"] = text
                is_reply = message["role"] == "assistant" and not message["tool_calls"]
                message["_is_piece"] = is_reply and source.get("role") == "model"
    return list(messages)


def _message(role: str, content: object, name: object, answers: object = None) -> dict[str, Any]:
    return {
        "role": role,
        "content": content,
        "name": name,
        "tool_calls": [],
        "tool_call_id": answers,
    }
