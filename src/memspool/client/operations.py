"""What an operator does to jobs, whether by a command or on a page."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from memspool.errors import InvalidInput
from memspool.events import Kind
from memspool.ingest import arguments
from memspool.journal import Database, Transaction
from memspool.journal.queue import job_search
from memspool.journal.queue.job_search import Filter
from memspool.journal.queue.jobs import State
from memspool.journal.records import job_actions
from memspool.text.quantities import seconds_in

KINDS = [kind.value for kind in Kind if kind is not Kind.RECALL]
LARGEST_ID = 2**63 - 1

_JOBS_PER_COMMIT = 50

Chosen = dict[int, str | None]
"""The ids of one profile's jobs, each with the state in which a filter found it."""


@dataclass(frozen=True)
class Action:
    """A change that an operator can make to jobs."""

    change: Callable[[Transaction, str, int], None]
    states: frozenset[State]
    refusal: str
    """What to say to a filter that asks for another state."""
    outcome: str
    newest_first: bool

    def narrow(self, wanted: Filter) -> Filter:
        """Check a filter's states. One that names none chooses among the dead letters."""
        if set(wanted.states) - self.states:
            raise InvalidInput(self.refusal)
        return replace(wanted, states=wanted.states or (State.DEAD,))

    def apply(
        self, database: Database, profile: str, chosen: Mapping[int, str | None]
    ) -> Iterator[str | None]:
        """Change each job, and yield None or why it was refused. A refusal stops no other."""
        ids = sorted(chosen, reverse=self.newest_first)
        for start in range(0, len(ids), _JOBS_PER_COMMIT):
            some = ids[start : start + _JOBS_PER_COMMIT]
            with database.write() as tx:
                now = job_search.states_of(tx, some)
                refusals = [self._try(tx, profile, job, chosen[job], now.get(job)) for job in some]
            yield from refusals
            time.sleep(0.005)  # SQLite's write lock has no queue; let agents have it

    def _try(
        self, tx: Transaction, profile: str, job: int, expected: str | None, state: str | None
    ) -> str | None:
        if expected not in (None, state):
            return f"job {job} is no longer {expected}"
        try:
            self.change(tx, profile, job)
        except InvalidInput as refusal:
            return str(refusal)
        return None


RETRY = Action(
    job_actions.retry,
    frozenset({State.DEAD}),
    "only dead jobs can be retried; `memspool flush` tries pending ones now",
    "pending again",
    newest_first=False,
)
DISCARD = Action(
    job_actions.discard,
    frozenset({State.DEAD, State.PENDING}),
    "only pending and dead jobs can be discarded",
    "discarded",
    newest_first=True,  # a worker goes on with a stream as soon as the job at its head is gone
)


def parse_filter(
    label: Callable[[str], str],
    *,
    state: Sequence[str] | None = None,
    kind: Sequence[str] | None = None,
    provider: str | None = None,
    session: str | None = None,
    user: str | None = None,
    older_than: str | None = None,
    newer_than: str | None = None,
    error: str | None = None,
) -> Filter:
    """Check a filter as it was typed. `label` gives the name by which the user knows a field."""

    def text(value: str | None, field: str) -> str | None:
        if value == "":  # an unset shell variable must not choose every job
            raise InvalidInput(f"{label(field)} is empty")
        return value and arguments.name(value, label(field))

    def age(value: str | None, field: str) -> float | None:
        return None if value is None else seconds_in(value, label(field))

    return Filter(
        states=tuple(arguments.choice(each, label("state"), list(State)) for each in state or ()),
        kinds=tuple(
            arguments.choice(each.removeprefix("memspool."), label("kind"), KINDS)
            for each in kind or ()
        ),
        provider=text(provider and provider.lower(), "provider"),
        session=text(session, "session"),
        user=text(user, "user"),
        older_than=age(older_than, "older_than"),
        newer_than=age(newer_than, "newer_than"),
        error=text(error, "error"),
    )


def describe_choice(states: Mapping[str | None, int]) -> str:
    """Write counts of jobs by state, such as "2 pending and 1 dead jobs"."""
    counts = " and ".join(f"{count} {state}" for state, count in states.items())
    return f"{counts} job{'s' * (sum(states.values()) > 1)}"


def describe_outcome(action: Action, done: int, ids: Sequence[int]) -> str:
    """Say in a sentence how many of the chosen jobs were changed. For one refused job, nothing."""
    if not ids:
        return "No such jobs."
    if len(ids) > 1:
        return f"{f'{done} of ' * (done < len(ids))}{len(ids)} jobs are {action.outcome}."
    return f"Job {ids[0]} is {action.outcome}." if done else ""
