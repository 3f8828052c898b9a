"""The shapes of the HTTP API's answers, apart from those in `memspool.results`."""

import json
from functools import cache, reduce
from operator import or_
from types import UnionType
from typing import Any, NotRequired, Union, get_args, get_origin, get_type_hints, is_typeddict

from fastapi.responses import JSONResponse
from typing_extensions import TypedDict

from memspool.results import WriteState


class Json(JSONResponse):
    """A JSON answer. It is written in ASCII, which can also quote a lone surrogate."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()


class Failure(TypedDict):
    """Why a request failed, and often, after a semicolon, what to do."""

    error: str


class Progress(TypedDict):
    """A write's receipt: its id, and how far the write has come."""

    id: str
    state: WriteState


class Text(TypedDict):
    """Text for the model's prompt. It is empty if there is nothing to say."""

    text: str


class Flushed(TypedDict):
    """Whether nothing is pending any more."""

    done: bool


class Probe(TypedDict):
    """The answer of a check that has passed."""

    ok: bool


@cache
def documented(shape: Any) -> Any:
    """Copy a type of `memspool.results` into one that pydantic can describe.

    On Python 3.11 it refuses `typing.TypedDict`, and takes only that of `typing_extensions`.
    """
    if is_typeddict(shape):
        fields = {name: documented(kind) for name, kind in get_type_hints(shape).items()}
        fields |= {name: NotRequired[fields[name]] for name in shape.__optional_keys__}
        copy = TypedDict(shape.__name__, fields)  # type: ignore[misc]
        copy.__doc__ = shape.__doc__
        return copy
    if get_origin(shape) is list:
        return list[documented(*get_args(shape))]  # type: ignore[misc]
    if get_origin(shape) in (Union, UnionType):
        return reduce(or_, map(documented, get_args(shape)))
    return shape
