"""Reads what `brv` prints. It exits with 0 on most failures, and its errors are free text."""

import json
import re
from collections.abc import Iterable
from typing import Any

from memspool.providers.byterover.process import Output
from memspool.providers.outcomes import (
    Misconfigured,
    ProviderError,
    Rejected,
    Unavailable,
    Unknown,
    as_detail,
)

_USAGE, _NOT_FOUND = 2, 127
_CONNECT = "run `brv providers connect`"
_OBJECT = re.compile(r"^\ufeff?(?=\{)", re.MULTILINE)
_NO_TEXT = re.compile(r"missing \d+ required arg|(context|query|text|argument)\b.* required", re.I)

# The first that matches. The words are brv's own or, passed on by it, those of its model's API.
_FAILURES: tuple[tuple[str, type[ProviderError], str], ...] = (
    (r"task timed out", Unknown, "brv stopped waiting for its task, which goes on"),
    (r"agent pool is full", Unavailable, "ByteRover's daemon is busy with ten other projects"),
    (r"no (llm )?provider", Misconfigured, f"ByteRover has no model; {_CONNECT}"),
    (r"rate.?limit|too many requests|\b429\b", Unavailable, "ByteRover's model is rate limited"),
    (
        r"\b40[13]\b|unauthori[sz]ed|forbidden|authenticat|api.?key|(invalid|incorrect) key",
        Misconfigured,
        f"ByteRover's model refuses its key or login; {_CONNECT}",
    ),
    (
        r"\b402\b|credits|quota|billing",
        Misconfigured,
        f"ByteRover's model is out of credit; top it up, or {_CONNECT}",
    ),
    (
        r"context (length|window)",
        Misconfigured,
        "ByteRover's model has too small a context; run `brv model switch`",
    ),
    (
        r"(entity|payload|request) too large",
        Misconfigured,
        "ByteRover's model takes no request this large; raise the limit of its server or gateway",
    ),
    (
        r"content.?(management )?(policy|filter)",
        Rejected,
        "ByteRover's model refuses this text under its content policy",
    ),
    (
        r"daemon",
        Unavailable,
        "ByteRover's daemon does not answer; run `brv status` to see why",
    ),
)


def last_reply(output: Output) -> dict[str, Any]:
    """The last JSON object that starts a line, whether it takes one line or many."""
    decoder = json.JSONDecoder()
    for start in reversed(list(_OBJECT.finditer(output.stdout))):
        try:
            reply: dict[str, Any] = decoder.raw_decode(output.stdout, start.end())[0]
        except (ValueError, RecursionError):
            continue
        if "success" in reply:
            return reply
    return {}


def missed_its_input(output: Output) -> bool:
    """brv gave up on its standard input, and did nothing."""
    reply = last_reply(output)
    if not reply:
        return output.code == _USAGE
    data = reply.get("data")
    started = isinstance(data, dict) and "logId" in data
    return not reply["success"] and not started and bool(_NO_TEXT.search(_complaint(reply)))


def data_of(output: Output, secrets: Iterable[str]) -> Any:
    """The data of a command that succeeded. Any other raises its outcome."""
    reply = last_reply(output)
    if reply.get("success") is True:
        return reply.get("data")
    said = _complaint(reply) if reply else output.stderr or output.stdout
    detail = as_detail(said, secrets)
    if not reply:
        raise _without_reply(output.code, detail)
    for pattern, outcome, message in _FAILURES:
        if re.search(pattern, said, re.IGNORECASE):
            raise outcome(message, detail=detail)
    raise Unavailable("brv reported a failure; check that its model answers", detail=detail)


def _complaint(reply: dict[str, Any]) -> str:
    data = reply.get("data")
    fields = {**reply, **data} if isinstance(data, dict) else reply
    return str(fields.get("error") or fields.get("message") or data)


def _without_reply(code: int | None, detail: str) -> ProviderError:
    if code is None:
        return Unknown("brv did not answer in time; run `brv status` to see why", detail=detail)
    if code == _NOT_FOUND:
        return Misconfigured("brv cannot start; it needs Node 20 or later on PATH", detail=detail)
    if code == _USAGE:
        cure = "run `npm install -g byterover-cli@latest`"
        return Misconfigured(f"brv does not know this command; {cure}", detail=detail)
    return Unknown(f"brv ended with code {code} and without a result", detail=detail)
