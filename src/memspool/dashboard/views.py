"""The pages that only look: the queue, the list of jobs, one job, and the broker's queues."""

from dataclasses import replace
from typing import Any

from redis import RedisError
from tornado.web import HTTPError

from memspool.client import status
from memspool.client.operations import KINDS
from memspool.config.stack import redis_url
from memspool.dashboard.page import Page
from memspool.errors import InvalidInput
from memspool.journal import Transaction
from memspool.journal.queue import job_search, workers
from memspool.journal.queue.job_search import Found
from memspool.journal.queue.jobs import State
from memspool.workers.monitoring.flower import NO_REDIS, NO_STACK, Monitor

_JOBS_PER_PAGE = 50


class QueuePage(Page):
    """The front page, with every profile in the journal."""

    tab = "queue"

    async def get(self) -> None:
        await self.render("queue.html", summary=await self.site.summary())


class Note(Page):
    """The line on top of Flower's own tabs, which says what the journal knows and they do not."""

    async def get(self) -> None:
        summary, has_redis = await self.site.summary(), bool(redis_url(self.site.profile))
        await self.render("note_text.html", summary=summary, has_redis=has_redis, problem=None)

    def show_problem(self, title: str, problem: status.Problem) -> None:
        self.render("note_text.html", problem=problem)


class JobsPage(Page):
    """The newest jobs that match a filter. As for `jobs list`, they are the unfinished ones."""

    async def get(self) -> None:
        typed, profile = self.typed_filter(), self.profile_name()
        found: list[Found] = []
        problem, now, before = None, 0.0, None
        try:
            wanted, before = self.job_filter(), self.job_id("before")
            wanted = replace(wanted, states=wanted.states or (State.PENDING, State.DEAD))
            found, now = await self.site.read(
                lambda tx: (
                    job_search.search(tx, profile, wanted, _JOBS_PER_PAGE + 1, before),
                    tx.now,
                )
            )
        except InvalidInput as error:  # shown under the form, which keeps what was typed
            self.set_status(400)
            problem = status.cause_and_remedy(error, "")
        await self.render(
            "jobs.html",
            jobs=found[::-1][:_JOBS_PER_PAGE],
            has_older=len(found) > _JOBS_PER_PAGE,
            has_newer=before is not None,
            typed=typed | {"profile": profile or ""},
            kinds=KINDS,
            problem=problem,
            now=now,
            summary=await self.site.summary(),
        )


class JobPage(Page):
    """One job with its attempts, but neither its text nor the provider's replies."""

    async def get(self, job_id: str) -> None:
        await self.render("job.html", **await self.site.read(lambda tx: _job(tx, int(job_id))))


class BrokerPage(Page):
    """Our queues in Redis, beside the backlog in the journal."""

    tab = "broker"
    application: Monitor

    async def get(self) -> None:
        lengths: dict[str, int] = {}
        problem = None
        if not redis_url(self.site.profile):
            problem = f"{NO_STACK}."
        elif not self.application.broker_address:
            problem = f"{NO_REDIS.format('it has not answered yet')}."
        else:
            try:
                lengths = await self.application.queue_lengths()
            except (RedisError, OSError) as error:
                problem = f"{NO_REDIS.format(type(error).__name__)}."
        await self.render(
            "queues.html",
            address=self.application.broker_address,
            profiles=self.application.queue_names(),
            lengths=lengths,
            problem=problem,
        )


def _job(tx: Transaction, job_id: int) -> dict[str, Any]:
    if (job := job_search.find(tx, job_id)) is None:
        raise HTTPError(404, f"there is no job {job_id}; `forget` and `prune` delete jobs")
    obstacle = job_search.outcome(tx, job_id).obstacle
    return {
        "job": job,
        "progress": job_search.progress(tx, job_id),
        "obstacle": obstacle
        or (None if workers.alive(tx, job.profile) else "no worker is running"),
        "attempts": job_search.attempts_of(tx, [job_id])[job_id],
        "now": tx.now,
    }
