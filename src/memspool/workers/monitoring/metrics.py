"""Prometheus metrics, read from the journal at each scrape. `docs/monitoring.md` lists them."""

import logging
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from memspool.config.profile import Profile
from memspool.errors import JournalError
from memspool.journal import Database, Transaction
from memspool.journal.queue import backlog, overview, providers, totals, workers
from memspool.journal.queue.providers import Breaker
from memspool.journal.queue.totals import Lookup, Totals

log = logging.getLogger(__name__)

_LABELS = ("profile", "provider")


class JournalMetrics(Collector):
    """Reports every profile in these journals, as one that nobody serves needs watching most."""

    def __init__(self, journals: Sequence[tuple[Database, Profile]]) -> None:
        self._journals = journals

    def describe(self) -> list[Metric]:
        """Name no metrics, so that registering this collector does not wait for the journal."""
        return []

    def collect(self) -> Iterator[Metric]:
        scrape, labels, readable = _Scrape(), set(), True
        by_address: dict[object, list[tuple[Database, Profile]]] = {}
        for database, profile in self._journals:
            address = profile.postgres_url or profile.journal_path
            by_address.setdefault(address, []).append((database, profile))
        for served in by_address.values():
            database = served[0][0]
            active = {profile.name: profile.settings.provider for _, profile in served}
            try:
                with database.read() as tx:
                    for name in sorted({*active, *overview.profiles(tx)}):
                        label = f"{name}@{database.id[:8]}" if name in labels else name
                        labels.add(label)
                        scrape.read(tx, name, label, active.get(name))
            except JournalError as error:
                log.warning("Metrics are missing: %s", error)
                readable = False
        yield GaugeMetricFamily("memspool_journal_up", "1 if the journal was read.", readable)
        yield from vars(scrape).values()


class _Scrape:
    def __init__(self) -> None:
        self.workers = GaugeMetricFamily("memspool_workers", "Live workers.", labels=["profile"])
        self.backlog = _gauge("backlog_jobs", "Jobs that wait for delivery.")
        self.age = _gauge("oldest_pending_seconds", "How long the oldest of them has waited.")
        self.dead = _gauge("dead_letters", "Jobs that wait for a retry or a discard by hand.")
        self.breaker = _gauge("breaker_state", "1 for the state that the breaker is in.", "state")
        self.paused = _gauge("paused", "1 while delivery is paused.")
        self.lag = HistogramMetricFamily(
            "memspool_delivery_lag_seconds", "From a job's commit to its delivery.", labels=_LABELS
        )
        self.failures = CounterMetricFamily(
            "memspool_delivery_failures", "Attempts that failed.", labels=_LABELS
        )
        self.lookups = CounterMetricFamily(
            "memspool_cache_lookups", "Recalls, by what answered.", labels=(*_LABELS, "result")
        )

    def read(self, tx: Transaction, profile: str, label: str, active: str | None) -> None:
        pending, dead = backlog.pending(tx, profile), backlog.dead(tx, profile)
        counted = totals.read(tx, profile)
        self.workers.add_metric([label], len(workers.alive(tx, profile)))
        for provider in sorted({*pending, *dead, *counted, *([active] if active else [])}):
            labels, waiting = [label, provider], pending.get(provider)
            self.backlog.add_metric(labels, int(waiting.jobs) if waiting else 0)
            self.age.add_metric(labels, max(tx.now - waiting.since, 0) if waiting else 0)
            self.dead.add_metric(labels, dead.get(provider, 0))
            health = providers.health(tx, profile, provider)
            self.paused.add_metric(labels, health.paused)
            for state in Breaker:
                self.breaker.add_metric([*labels, state], health.breaker is state)
            self._add_totals(labels, counted[provider])

    def _add_totals(self, labels: list[str], counted: Totals) -> None:
        counts = accumulate(counted[totals.lag_bucket(bound)] for bound in totals.LAG_BOUNDS)
        buckets = list(zip(map(floatToGoString, totals.LAG_BOUNDS), counts, strict=True))
        self.lag.add_metric(labels, buckets, counted[totals.LAG_SUM])
        self.failures.add_metric(labels, counted[totals.FAILURES])
        for result in Lookup:
            self.lookups.add_metric([*labels, result], counted[result])


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"memspool_{name}", meaning, labels=(*_LABELS, *labels))
