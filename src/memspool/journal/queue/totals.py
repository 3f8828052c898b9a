"""Running totals for the metrics. They only grow, whatever becomes of the events they count."""

import math
import os
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from enum import StrEnum
from itertools import count

from sqlalchemy import select

from memspool.journal.db.database import Transaction, upsert
from memspool.journal.schema import TOTALS

LAG_BOUNDS = (0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 1800.0, 7200.0, 86400.0, math.inf)
LAG_SUM = "lag"
FAILURES = "failures"

_SHARDS = 16  # a total is spread over so many rows, so that processes seldom want the same one

Totals = defaultdict[str, float]

_ORDER = count()  # so that one addition does not replace another
_SUM = TOTALS.c.value + upsert(TOTALS).excluded.value
_ADD = (
    upsert(TOTALS)
    .inline()
    .on_conflict_do_update(
        index_elements=TOTALS.primary_key,
        set_={"value": _SUM},
    )
)


class Lookup(StrEnum):
    """What the recall cache did for one prefetch."""

    FRESH = "fresh"
    HIT = "hit"
    MISS = "miss"


class Unsaved:
    """Counts that wait for another write's transaction, as none is worth a commit of its own."""

    def __init__(self) -> None:
        self._counts: deque[tuple[str, str]] = deque(maxlen=10_000)

    def count(self, provider: str, name: str) -> None:
        """Add one to a total."""
        self._counts.append((provider, name))

    def save(self, tx: Transaction, profile: str) -> None:
        """Store the counts."""
        if not self._counts:
            return
        counts, self._counts = self._counts, deque(maxlen=self._counts.maxlen)
        taken = Counter(counts.copy())
        for (provider, name), amount in taken.items():
            add(tx, profile, provider, {name: amount})


def add(tx: Transaction, profile: str, provider: str, amounts: Mapping[str, float]) -> None:
    """Add each amount to the total of its name."""
    shard = hash((os.uname().nodename, os.getpid())) % _SHARDS
    for name, amount in amounts.items():
        row = {"profile": profile, "provider": provider, "name": f"{name}#{shard}"}
        tx.execute_last(_ADD, {**row, "value": float(amount)}, (*row.values(), next(_ORDER)))


def delivered(tx: Transaction, profile: str, provider: str, queued_at: Sequence[float]) -> None:
    """Add to the histogram of lag the jobs, queued at these times, that were delivered now."""
    lags = [max(tx.now - each, 0) for each in queued_at]
    buckets = Counter(lag_bucket(next(b for b in LAG_BOUNDS if lag <= b)) for lag in lags)
    add(tx, profile, provider, {**buckets, LAG_SUM: sum(lags)})


def lag_bucket(bound: float) -> str:
    """Return the name of the total for one bucket of that histogram."""
    return f"lag:{bound:g}"


def read(tx: Transaction, profile: str) -> defaultdict[str, Totals]:
    """Return a profile's totals by provider, then by name."""
    found: defaultdict[str, Totals] = defaultdict(lambda: defaultdict(float))
    for row in tx.execute(select(TOTALS).filter_by(profile=profile)):
        found[row.provider][row.name.partition("#")[0]] += row.value
    return found
