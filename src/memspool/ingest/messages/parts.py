"""Sorts the parts of a message's content into words, tool calls and tool results.

Each format says what a part is in its own way: OpenAI, Anthropic and LangChain by `type`,
pydantic-ai by `part_kind` or `kind`, and Gemini and Bedrock by the one key that is set.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from memspool.ingest.messages.values import (
    Fields,
    as_data,
    check_depth,
    fields_of,
    first,
    tag,
    unknown,
)

IMAGES = ("image", "image_url", "input_image")
OTHER_MEDIA = ("audio", "input_audio", "video", "video_url", "file", "input_file", "document")
REASONING = (
    *("thinking", "redacted_thinking", "reasoning", "reasoning_text", "reasoning_content"),
    "summary_text",
)

# What an API or a framework notes for itself. Nobody said it.
_BOOKKEEPING = (
    *("compaction", "compaction_trigger", "item_reference", "reasoning_deadline", "fallback"),
    *("current_time_reminder", "configuration_update", "additional_tools", "tool_addition"),
    *("tool_removal", "mcp_list_tools", "mcp_tool_listing", "mcp_approval_request"),
    *("mcp_approval_response", "system-prompt", "instruction-baseline", "capability"),
    "retry-feedback",
)
_FILES = ("container_upload", "text-plain", "search_result")
_PYDANTIC_AI_MEDIA = {
    "image-url": "image",
    "audio-url": "audio",
    "video-url": "video",
    "document-url": "file",
    "uploaded-file": "file",
    "binary": "file",
}
_CALLS = ("_call", "_call_chunk", "tool_use", "tool-call", "program")
_RESULTS = ("_output", "tool_result", "tool-return", "retry-prompt")
_ARGUMENTS = ("arguments", "args", "input")
_ACTIONS = ("action", "actions", "queries", "code", "operation", "revised_prompt")
_OUTPUTS = ("output", "outputs", "results", "result", "error")
_IS_METADATA = re.compile(r"thought(_signature)?|media_\w+|\w+_metadata").fullmatch
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")


class Words(NamedTuple):
    """Text, plain data, or a part that stands for an image or a file."""

    part: Any


class Call(NamedTuple):
    """The assistant's call of a tool."""

    id: Any
    name: Any
    arguments: Any


class Result(NamedTuple):
    """What a tool answered."""

    id: Any
    name: Any
    content: Any


Piece = Words | Call | Result


def pieces_of(content: object, depth: int = 0) -> list[Piece]:
    """Read a message's content. Plain data that is no part, such as a JSON answer, stays data."""
    check_depth(depth)
    if content is None or isinstance(content, str):
        return [Words(content)] if content else []
    if not isinstance(content, list | tuple):
        return _part_or_data(content, depth, may_be_data=True)
    pieces = []
    for part in content:
        if part is None or isinstance(part, str | list | tuple):
            pieces += pieces_of(part, depth + 1)
        else:
            pieces += _part_or_data(part, depth, may_be_data=not tag(fields_of(part), "type"))
    return pieces


def known_part(part: object, depth: int = 0) -> list[Piece] | None:
    """Read one part, or return None if it is of no known kind."""
    check_depth(depth)
    fields = fields_of(part)
    if kind := tag(fields, "part_kind") or tag(fields, "type"):
        return _tagged(kind, fields, depth + 1)
    if (kind := tag(fields, "kind")) in _PYDANTIC_AI_MEDIA:
        return [_media(fields, _PYDANTIC_AI_MEDIA[kind])]
    if kind in ("text-content", "structured-content", "cache-point"):
        return pieces_of(fields.get("content"), depth + 1)
    return _keyed(fields)


def call_of(call: object) -> Call:
    """Read an entry of a message's `tool_calls`."""
    fields = fields_of(call)
    function = fields_of(first(fields, "function", "custom") or call)
    if not function:
        raise unknown("a tool call", call)
    return Call(fields.get("id"), function.get("name"), as_data(first(function, *_ARGUMENTS)))


def result_content(content: object) -> Any:
    """Read a tool's result, which may be any data, with markers for pydantic-ai's files in it."""
    if isinstance(content, list | tuple):
        return [_file_or_data(item) for item in content]
    return _file_or_data(content)


def _file_or_data(value: object) -> Any:
    fields = fields_of(value)
    is_file = tag(fields, "kind") in _PYDANTIC_AI_MEDIA and "vendor_metadata" in fields
    return _media(fields, _PYDANTIC_AI_MEDIA[fields["kind"]]).part if is_file else as_data(value)


def _part_or_data(part: object, depth: int, *, may_be_data: bool) -> list[Piece]:
    if (pieces := known_part(part, depth)) is not None:
        return pieces
    if may_be_data and isinstance(part, Mapping | bytes | int | float):
        return [_words(part, depth)]
    raise unknown("a part of a message", part)


def _words(value: object, depth: int) -> Words:
    """Wrap data as a text part, so that a second reading does not take it for an unknown part."""
    return Words(
        value if isinstance(value, str) else {"type": "text", "text": as_data(value, depth)}
    )


def _tagged(kind: str, fields: Fields, depth: int) -> list[Piece] | None:
    if kind in REASONING or kind in _BOOKKEEPING or kind.endswith("-delta"):
        return []
    if kind.endswith("text") and ("text" in fields or "value" in fields):
        text = first(fields, "text", "value")
        return [] if text in (None, "") or fields.get("thought") else [_words(text, depth)]
    if "part_kind" in fields and kind == "file":
        return [_media(fields_of(fields.get("content")), "file")]
    if kind in IMAGES or kind in OTHER_MEDIA or kind in _FILES:
        return [Words({"type": "file" if kind in _FILES else kind})]
    if kind in ("user-prompt", "text"):
        return pieces_of(fields["content"], depth) if "content" in fields else None
    if kind in ("refusal", "speech"):
        return pieces_of(first(fields, "refusal", "transcript") or [{"type": "audio"}], depth)
    if kind == "non_standard":  # LangChain's wrapper around a vendor's own block
        return pieces_of([fields.get("value")], depth)
    if kind == "retry-prompt" and not fields.get("tool_name"):
        return []  # pydantic-ai asks for another answer, in the user's name
    return _tool_traffic(kind, fields)


def _tool_traffic(kind: str, fields: Fields) -> list[Piece] | None:
    """Read a call or a result. The APIs name each tool that they run themselves by its own type."""
    id = first(fields, "call_id", "tool_call_id", "tool_use_id", "id")
    name = first(fields, "name", "tool_name")
    if kind == "tool_call" and name is None and isinstance(fields.get("value"), str):
        return [Call(id, kind, fields["value"])]  # a data set's call, with its name inside the JSON
    if id is None and name is None:
        return None
    if kind.endswith(_RESULTS):
        content = result_content(first(fields, "content", *_OUTPUTS, "tools"))
        return [Result(id, name, _readable(content) if kind.endswith("_tool_result") else content)]
    if not kind.endswith(_CALLS):
        return None
    arguments = first(fields, *_ARGUMENTS)
    if arguments is None:
        arguments = {key: fields[key] for key in _ACTIONS if fields.get(key) is not None}
    call = Call(id, name or kind.removesuffix("_call"), as_data(arguments))
    if (output := first(fields, *_OUTPUTS)) is None:
        return [call]
    content = {"type": "image"} if kind == "image_generation_call" else result_content(output)
    return [call, Result(id, call.name, content)]


def _readable(data: Any) -> Any:
    """Leave the encrypted pages and the encoded files out of a result from Anthropic's servers."""
    if isinstance(data, list):
        return list(map(_readable, data))
    if not isinstance(data, dict):
        return data
    if data.get("type") == "base64":
        return "[file]"
    kept = (key for key in data if data[key] is not None and not str(key).startswith("encrypted_"))
    return {key: _readable(data[key]) for key in kept}


def _keyed(fields: Fields) -> list[Piece] | None:
    """Read a part of Gemini's or Bedrock's, whose keys may be in snake case or in camel case."""
    given = _in_snake_case(fields)
    keys = [key for key in given if not _IS_METADATA(key)]
    if given.get("thought") is True or (not keys and "thought_signature" in given):
        return []
    if len(keys) != 1:
        return None
    value = given[keys[0]]
    if isinstance(value, str):
        return [Words(value)] if keys[0] == "text" else None
    inner = _in_snake_case(fields_of(value))
    name = first(inner, "name", "tool_type")
    id = first(inner, "id", "tool_use_id") or name  # Gemini often pairs them by name alone
    match keys[0]:
        case "reasoning_content" | "cache_point":
            return []
        case "function_call" | "tool_call" | "tool_use":
            return [Call(id, name, as_data(first(inner, *_ARGUMENTS)))]
        case "function_response" | "tool_response" | "tool_result":
            return [Result(id, name, as_data(first(inner, "response", "content")))]
        case "executable_code":
            return [Call(id or "code", "code_execution", {"code": inner.get("code")})]
        case "code_execution_result":
            return [Result(id or "code", "code_execution", as_data(inner.get("output")))]
        case "inline_data" | "file_data":
            return [_media(inner, "file")]
        case "image" | "video" | "document" if "source" in inner:
            return [Words({"type": keys[0]})]
        case "audio_transcription":
            return pieces_of(tag(inner, "text"))
    return None


def _in_snake_case(fields: Fields) -> dict[str, Any]:
    named = ((str(key), value) for key, value in fields.items() if value is not None)
    return {_CAPITAL.sub("_", key).lower(): value for key, value in named}


def _media(fields: Fields, default: str) -> Words:
    medium = (tag(fields, "mime_type") or tag(fields, "media_type")).partition("/")[0]
    return Words({"type": medium if medium in ("image", "audio", "video") else default})
