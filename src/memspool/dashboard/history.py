"""The last hour's deliveries, minute by minute, and the charts that are drawn from them."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memspool.dashboard import wording
from memspool.journal import Transaction
from memspool.journal.queue import overview
from memspool.text.quantities import counted

MINUTES = 60

_ROUND_LAGS = (0.1, 0.5, 1, 5, 15, 30, 60, 300, 900, 1800, 3600, 7200, 21600, 43200)
_DAY = 86400


class Minute(NamedTuple):
    """What was delivered in one minute. `number` counts minutes from the epoch."""

    number: int
    jobs: int
    longest_lag: float


class History:
    """Remembers the minutes that are over, so that a busy hour is counted only once."""

    def __init__(self) -> None:
        self._minutes: dict[tuple[str, str, int], Minute] = {}
        self._read_in = 0

    def read(self, tx: Transaction) -> dict[tuple[str, str], list[Minute]]:
        """Return the minutes in which anything was delivered, by profile and provider."""
        now = int(tx.now // 60)
        oldest = now - MINUTES + 1
        # The minute before the last read is read again, for deliveries that were yet to commit.
        first = max(oldest, min(now, self._read_in) - 1)
        minutes = {key: old for key, old in self._minutes.items() if oldest <= old.number < first}
        for profile, provider, number, jobs, lag in overview.deliveries_by_minute(tx, first):
            minutes[profile, provider, number] = Minute(min(number, now), jobs, max(lag, 0))
        self._minutes, self._read_in = minutes, now
        found = defaultdict(list)
        for (profile, provider, _), minute in sorted(minutes.items()):
            found[profile, provider].append(minute)
        return found


class Bar(NamedTuple):
    """One minute of a chart. `slot` is 0 an hour ago, and `height` is a percentage."""

    slot: int
    height: float
    label: str


@dataclass(frozen=True)
class Chart:
    """A bar for each minute, under an axis that ends at `top`."""

    title: str
    headline: str
    top: str
    bars: list[Bar]


def deliveries_chart(minutes: Sequence[Minute], now: float) -> Chart:
    """Chart how many jobs were delivered in each minute."""
    values = {minute.number: minute.jobs for minute in minutes}
    most = max(values.values(), default=1)
    step = 10 ** (len(str(most)) - 1)
    top = math.ceil(most / step) * step
    bars = _bars(values, top, now, lambda jobs: counted(int(jobs), "job"))
    return Chart("Deliveries a minute", f"{sum(values.values()):,} in all", f"{top:,}", bars)


def lag_chart(minutes: Sequence[Minute], now: float) -> Chart:
    """Chart the longest that a job of each minute had waited for its delivery."""
    values = {minute.number: minute.longest_lag for minute in minutes}
    most = max(values.values(), default=0)
    top = next((lag for lag in _ROUND_LAGS if lag >= most), math.ceil(most / _DAY) * _DAY)
    bars = _bars(values, top, now, wording.duration)
    return Chart("Longest lag", f"at most {wording.duration(most)}", wording.duration(top), bars)


def _bars(
    values: dict[int, int] | dict[int, float], top: float, now: float, write: Callable[[float], str]
) -> list[Bar]:
    oldest = int(now // 60) - MINUTES + 1
    return [
        Bar(
            number - oldest,
            round(max(100 * value / top, 2), 1),  # the smallest value still shows
            f"{wording.clock(number * 60)[:5]}: {write(value)}",
        )
        for number, value in values.items()
    ]
