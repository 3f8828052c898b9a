"""Reads what the Queue page shows: each profile's providers, workers and problems."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from memspool.broker import fault_of
from memspool.client import status
from memspool.client.hermes_plugin import plugin_problems
from memspool.client.status import Problem
from memspool.config.profile import Profile
from memspool.dashboard.history import Chart, History, Minute, deliveries_chart, lag_chart
from memspool.ingest.spool import Spool
from memspool.journal import Database, Transaction
from memspool.journal.queue import backlog, job_search, overview, providers, workers
from memspool.journal.queue.job_search import Job
from memspool.journal.queue.jobs import State
from memspool.journal.queue.providers import Breaker, Health
from memspool.journal.queue.workers import WorkerInfo

_REDIS_SECONDS = 1


@dataclass(frozen=True)
class ProviderSummary:
    """One provider of one profile."""

    name: str
    health: Health
    waiting: int
    oldest_seconds: float
    dead: int
    delivered: int
    """In the last hour."""
    charts: tuple[Chart, Chart]


@dataclass(frozen=True)
class ProfileSummary:
    """One profile. A pause and dead letters are not among its `problems`, as they have buttons."""

    name: str
    paused: bool
    workers: list[WorkerInfo]
    providers: list[ProviderSummary]
    problems: list[Problem]
    latest_dead: Job | None

    @property
    def waiting(self) -> int:
        return sum(provider.waiting for provider in self.providers)

    @property
    def dead(self) -> int:
        return sum(provider.dead for provider in self.providers)

    @property
    def needs_attention(self) -> bool:
        return bool(self.problems or self.dead)


@dataclass(frozen=True)
class Summary:
    """The whole journal at one moment, with the profiles that need attention first."""

    now: float
    profiles: list[ProfileSummary]
    problems: list[Problem]

    def total(self, figure: str) -> int:
        """Add up one of the figures of `ProviderSummary` over all profiles."""
        return sum(getattr(each, figure) for profile in self.profiles for each in profile.providers)

    @property
    def oldest_seconds(self) -> float:
        ages = (each.oldest_seconds for profile in self.profiles for each in profile.providers)
        return max(ages, default=0)

    @property
    def workers(self) -> int:
        return len({(each.host, each.pid) for profile in self.profiles for each in profile.workers})


def read(own: Profile, database: Database, history: History) -> Summary:
    """Summarize every profile in the journal of the home `own`."""
    journal_id, url = database.id, own.settings.redis_url
    problems = [status.NO_REDIS] if url and fault_of(url, _REDIS_SECONDS) else []
    problems += status.spool_problems(Spool(own.home))
    problems += plugin_problems(own)
    with database.read() as tx:
        minutes = history.read(tx)
        names = profile_names(tx, own)
        profiles = [_profile(tx, own, name, journal_id, minutes) for name in names]
    profiles.sort(key=lambda each: not (each.needs_attention or each.paused))
    return Summary(tx.now, profiles, problems)


def profile_names(tx: Transaction, own: Profile) -> list[str]:
    """List the journal's profiles. In a fleet, Flower's own home need not be one of them."""
    known = overview.profiles(tx)
    return known if known and own.in_fleet else sorted({own.name, *known})


def _profile(
    tx: Transaction,
    own: Profile,
    name: str,
    journal_id: str,
    minutes: Mapping[tuple[str, str], Sequence[Minute]],
) -> ProfileSummary:
    profile = own
    if name != own.name or own.in_fleet:  # a fleet's Flower need not have the workers' settings
        profile = status.neighbour(own, name, status.provider_of(tx, name))
    find_missing = status.worker_problems if name == own.name else status.neighbour_worker_problems
    found = _providers(tx, profile, minutes)
    stopped = [each for each in found if each.waiting and each.health.breaker is not Breaker.CLOSED]
    problems = [
        *find_missing(tx, profile, journal_id),
        *status.stall_problems(tx, name),
        *(status.breaker_problem(profile, each.name, each.health) for each in stopped),
        *(() if stopped else status.waiting_problems(tx, profile, None)),
        *status.read_problems(profile, providers.health(tx, name, profile.settings.provider)),
    ]
    return ProfileSummary(
        name=name,
        paused=providers.is_paused(tx, name),
        workers=workers.alive(tx, name),
        providers=found,
        problems=problems,
        latest_dead=job_search.last_failed(tx, name, State.DEAD),
    )


def _providers(
    tx: Transaction, profile: Profile, minutes: Mapping[tuple[str, str], Sequence[Minute]]
) -> list[ProviderSummary]:
    """Summarize the profile's provider, and any former one that has work or has lately had some."""
    pending, dead = backlog.pending(tx, profile.name), backlog.dead(tx, profile.name)
    active = profile.settings.provider
    recent = {provider for name, provider in minutes if name == profile.name}
    found = []
    for name in filter(None, [active, *sorted({*pending, *dead, *recent} - {active})]):
        waiting, delivered = pending.get(name), minutes.get((profile.name, name), ())
        found.append(
            ProviderSummary(
                name=name,
                health=providers.health(tx, profile.name, name),
                waiting=int(waiting.jobs) if waiting else 0,
                oldest_seconds=max(tx.now - waiting.since, 0) if waiting else 0,
                dead=dead.get(name, 0),
                delivered=sum(minute.jobs for minute in delivered),
                charts=(deliveries_chart(delivered, tx.now), lag_chart(delivered, tx.now)),
            )
        )
    return found
