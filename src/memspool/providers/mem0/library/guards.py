"""Turns the failures that the library would swallow into outcomes.

The library carries on past a failed model call (2.0.10), an answer that is not JSON, a fact that
could not be embedded and a failed insert, and then reports success.
"""

import json
import math
import re
import threading
import time
from collections.abc import Callable
from typing import Any

from memspool.errors import describe
from memspool.providers.outcomes import (
    Misconfigured,
    ProviderError,
    Rejected,
    TooLarge,
    Unavailable,
    Unknown,
    seconds_to_wait,
)

_TOO_LONG = re.compile(r"context[ _](length|window)|too long|too many tokens|maximum input", re.I)
_REFUSED = re.compile(r"content.?(management )?(policy|filter)", re.I)


class Abort(BaseException):
    """Carries an outcome past the library's handlers, which catch only `Exception`."""

    def __init__(self, outcome: ProviderError) -> None:
        self.outcome = outcome


class _Call(threading.local):
    deadline = math.inf
    inserted = False


_call = _Call()


def begin(deadline: float) -> None:
    """Start this thread's next call, which must end by `deadline`."""
    _call.deadline, _call.inserted = deadline, False


def guard(memory: Any) -> None:
    """Wrap the model, embedder and store of a `Memory`, so that their failures end the call."""
    memory.llm.generate_response = _extracting(memory.llm.generate_response)
    memory.embedding_model.embed = guarded("embedder", memory.embedding_model.embed)
    memory.vector_store.insert = _inserting(memory.vector_store.insert)


def guarded(section: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a model's function so that a failure, or a missed deadline, raises `Abort`."""

    def call(*arguments: Any, **options: Any) -> Any:
        try:
            answer = function(*arguments, **options)
        except Exception as error:
            if _call.inserted:  # the facts are kept, and only the links between them are at stake
                raise
            raise Abort(_model_outcome(section, error)) from None
        if time.time() > _call.deadline:  # the worker has given up, and sends the write again
            raise Abort(Unknown(f"Mem0's {section} took too long"))
        return answer

    return call


def outcome_of(error: BaseException) -> ProviderError:
    """Return the outcome for an error that ended a call."""
    if isinstance(error, Abort):
        return error.outcome
    if isinstance(error, ProviderError) and not _call.inserted:
        return error
    if re.search(r"expected \d+ dimensions|different vector dimensions", str(error)):  # pgvector
        return other_dimensions()
    return Unknown(
        f"Mem0's library failed: {describe(error)}; check oss.vector_store in mem0.json",
        detail=str(error),
    )


def other_dimensions(sizes: str = "") -> Misconfigured:
    """Return the error for an embedder whose vectors do not fit the collection."""
    return Misconfigured(
        f"Mem0's embedder and its collection differ in dimensions{sizes}; nothing was deleted. "
        "In mem0.json, restore oss.embedder or set a new oss.vector_store.config.collection_name"
    )


def _extracting(generate: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        answer = guarded("llm", generate)(*arguments, **options)
        if options.get("response_format") and not _lists_facts(answer):
            problem = "Mem0's llm answered with no list of facts; check oss.llm in mem0.json"
            raise Abort(Unknown(problem, detail=str(answer)))
        return answer

    return call


def _lists_facts(answer: object) -> bool:
    from mem0.memory.utils import extract_json, remove_code_blocks

    text = remove_code_blocks(answer) if isinstance(answer, str) else ""
    for candidate in (text, extract_json(text)):
        try:
            content = json.loads(candidate, strict=False)
        except ValueError:
            continue
        facts = content.get("memory") if isinstance(content, dict) else None
        listed = isinstance(facts, list) and all(isinstance(f, dict) and "text" in f for f in facts)
        return listed or content == {}
    return False


def _inserting(insert: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            result = insert(*arguments, **options)
        except Exception as error:  # noqa: BLE001 - the library would carry on
            raise Abort(outcome_of(error)) from None
        _call.inserted = True
        return result

    return call


def _model_outcome(section: str, error: Exception) -> ProviderError:
    status, detail = getattr(error, "status_code", None), str(error)
    remedy = f"check oss.{section} in mem0.json"
    if not isinstance(status, int):
        problem = f"Mem0's {section} gave no answer ({type(error).__name__}); start it, or {remedy}"
        return Unavailable(problem, detail=detail)
    said = f"Mem0's {section} answered {status}"
    if status in (401, 402, 403, 404):
        return Misconfigured(f"{said}; {remedy}, and its key there or in .env", detail=detail)
    if status == 413 or (status in (400, 500) and _TOO_LONG.search(detail)):
        return TooLarge(f"{said}: the text is too long for it", detail=detail)
    if status == 400 and _REFUSED.search(detail):
        return Rejected(f"{said}: its content policy refuses the text", detail=detail)
    if status in (408, 409, 429) or status >= 500:
        headers = getattr(getattr(error, "response", None), "headers", {})
        seconds = seconds_to_wait(str(headers.get("retry-after", "")))
        return Unavailable(said, detail=detail, retry_after=seconds)
    # This text or the settings may be at fault: only other writes can tell.
    return Unknown(f"{said}; {remedy}", detail=detail)
