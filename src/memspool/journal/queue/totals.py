"""Running totals for the metrics. They only grow, whatever becomes of the events they count."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from enum import StrEnum

from memspool.journal.db.database import Transaction

LAG_BOUNDS = (0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 1800.0, 7200.0, 86400.0, math.inf)
LAG_SUM = "lag"
FAILURES = "failures"

Totals = defaultdict[str, float]


class Lookup(StrEnum):
    """What the recall cache did for one prefetch."""

    FRESH = "fresh"
    HIT = "hit"
    MISS = "miss"


class Unsaved:
    """Counts that wait for a transaction to ride on, as none is worth a commit of its own."""

    def __init__(self) -> None:
        self._counts: deque[tuple[str, str]] = deque(maxlen=10_000)

    def count(self, provider: str, name: str) -> None:
        self._counts.append((provider, name))

    def save(self, tx: Transaction, profile: str) -> None:
        """Write transactions run one at a time, so no other thread is taking from the deque."""
        taken = Counter(self._counts.popleft() for _ in range(len(self._counts)))
        for (provider, name), amount in taken.items():
            add(tx, profile, provider, {name: amount})


def add(tx: Transaction, profile: str, provider: str, amounts: Mapping[str, float]) -> None:
    tx.run_each(
        "INSERT INTO totals (profile, provider, name, value) "
        "VALUES (:profile, :provider, :name, :amount) "
        "ON CONFLICT (profile, provider, name) DO UPDATE SET value = totals.value + excluded.value",
        [
            {"profile": profile, "provider": provider, "name": name, "amount": float(amount)}
            for name, amount in amounts.items()
        ],
    )


def delivered(tx: Transaction, profile: str, provider: str, queued_at: Sequence[float]) -> None:
    lags = [max(tx.now - each, 0) for each in queued_at]
    buckets = Counter(lag_bucket(next(b for b in LAG_BOUNDS if lag <= b)) for lag in lags)
    add(tx, profile, provider, {**buckets, LAG_SUM: sum(lags)})


def lag_bucket(bound: float) -> str:
    return f"lag:{bound:g}"


def read(tx: Transaction, profile: str) -> defaultdict[str, Totals]:
    """By provider, then by name."""
    found: defaultdict[str, Totals] = defaultdict(lambda: defaultdict(float))
    sql = "SELECT provider, name, value FROM totals WHERE profile = :profile"
    for row in tx.rows(sql, profile=profile):
        found[row.provider][row.name] = row.value
    return found
