"""How an adapter call ends: with a receipt, or with one of these errors.

ProviderError
├── Unavailable      nothing was stored; try later
│   └── Starting
├── Misconfigured    nothing will work until the settings change
├── Rejected         this payload will never be taken
│   └── TooLarge
├── Unknown          it may have been stored
└── Unfinished       accepted, and still being worked on
"""

import email.utils
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from memspool.errors import MemspoolError
from memspool.text.redact import redact
from memspool.text.safe import storable

_DETAIL_CHARS = 1000
_LONGEST_RETRY_AFTER = 3600.0


@dataclass(frozen=True)
class Receipt:
    """An adapter's confirmation that a write was delivered."""

    ref: str | None = None
    """The memory's id at the provider. It comes back as `Job.ref` with the next change to it."""
    result: dict[str, Any] | None = None
    """A tool's answer."""
    contacted: bool = True
    """False if there was nothing to send, which says nothing about the provider's health."""


NOTHING_TO_SEND = Receipt(contacted=False)


class ProviderError(MemspoolError):
    """The base of the errors with which an adapter's call fails.

    The message reaches logs, Flower and `status`, so it holds no key and no conversation text.
    `detail` may quote the provider's reply, and stays in the journal.
    """

    def __init__(self, message: str, *, detail: str | None = None) -> None:
        super().__init__(message)
        self.detail = detail


def as_detail(words: object, keys: Iterable[str]) -> str:
    """Make a provider's own words fit for the journal. They are redacted before the last cut."""
    return redact(storable(str(words)[: 8 * _DETAIL_CHARS]), keys)[:_DETAIL_CHARS]


class Unavailable(ProviderError):
    """Nothing was stored, and the call can be tried again after `retry_after` seconds."""

    def __init__(self, message: str, *, detail: str | None = None, retry_after: float = 0) -> None:
        super().__init__(message, detail=detail)
        self.retry_after = retry_after


class Starting(Unavailable):
    """The adapter is bringing its provider up, so a connection check should wait."""


class Misconfigured(ProviderError):
    """Nothing will work until a setting changes. The message says which one to fix."""


class Rejected(ProviderError):
    """The provider will never take this payload."""


class TooLarge(Rejected):
    """The payload is too large, but smaller parts might be taken."""


class Unknown(ProviderError):
    """The write may have been stored. If it may still be `running`, a read-back has to wait."""

    def __init__(self, message: str, *, detail: str | None = None, running: bool = True) -> None:
        super().__init__(message, detail=detail)
        self.running = running


class Unfinished(ProviderError):
    """The provider is still working on the write, so the job returns in `poll_after` seconds.

    Record the operation's id as a step first. `status` shows `trouble` meanwhile, as when the
    provider is redoing failed work.
    """

    def __init__(self, poll_after: float, *, trouble: str | None = None) -> None:
        super().__init__("accepted by the provider, not finished yet")
        self.poll_after = poll_after
        self.trouble = trouble


@contextmanager
def only_reading() -> Iterator[None]:
    """Turn `Unknown` into `Unavailable` around a call that changes nothing."""
    try:
        yield
    except Unknown as error:
        raise Unavailable(str(error), detail=error.detail) from None


def seconds_to_wait(retry_after: str) -> float:
    """Parse a Retry-After header, which is a number or a date. Anything else gives 0."""
    try:
        seconds = float(retry_after)
    except ValueError:
        date = email.utils.parsedate_tz(retry_after)
        try:
            seconds = email.utils.mktime_tz(date) - time.time() if date else 0
        except (ValueError, OverflowError):  # a year beyond the calendar's last
            seconds = math.inf
    return 0 if math.isnan(seconds) else min(max(seconds, 0), _LONGEST_RETRY_AFTER)
