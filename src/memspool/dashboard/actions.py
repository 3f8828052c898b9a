"""The requests that change something: retry, discard, pause and resume."""

import asyncio
import hmac
import logging
import re
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import closing
from functools import partial

from tornado.web import HTTPError

from memspool.client import operations, status
from memspool.client.operations import DISCARD, RETRY, Action, Chosen
from memspool.dashboard.page import Page
from memspool.dashboard.site import JOURNAL_SECONDS, Site
from memspool.dashboard.summary import profile_names
from memspool.errors import InvalidInput, MemspoolError, describe
from memspool.ingest.runtime import Runtime
from memspool.journal import Transaction
from memspool.journal.queue import job_search, providers
from memspool.journal.queue.job_search import Filter
from memspool.workers.monitoring.threads import in_thread

log = logging.getLogger(__name__)

_OUR_PAGE = re.compile(r"/(jobs(/\d+)?)?(\?[!-~]*)?")
_REFUSALS_SHOWN = 3

Outcome = tuple[list[str], bool]
"""Some lines that say what was done, and whether anything failed."""


class _Action(Page):
    """A POST that needs a password, and a form from one of our own pages."""

    def check_xsrf_cookie(self) -> None:
        """Check the form's token. Unlike a cookie, it is not shared with the host's other ports."""
        if not self.site.may_act:
            raise HTTPError(403, "these pages are read-only; set MEMSPOOL_FLOWER_PASSWORD to act")
        if self.request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
            raise HTTPError(403, "that request came from another site")
        token = self.get_body_argument("token", "").encode()
        if not hmac.compare_digest(token, self.site.form_token.encode()):
            raise HTTPError(403, "that form is not from this Flower; reload its page")

    def origin_page(self) -> str:
        """Return the page that the form was on."""
        page = self.get_body_argument("from", "")
        return page if _OUR_PAGE.fullmatch(page) else "/"

    def profiles(self, tx: Transaction, named: str | None) -> list[str]:
        """Return the named profile, or else all."""
        known = profile_names(tx, self.site.profile)
        if named and named not in known:
            raise InvalidInput("the journal has no such profile")
        return [named] if named else known

    async def choose(self, action: Action) -> dict[str, Chosen]:
        """Return, by profile, the one job or the matching jobs that the address asks for."""
        job_id, wanted, named = self.job_id("id"), self.job_filter(), self.profile_name()
        if job_id is not None and wanted != Filter():
            raise InvalidInput("name the jobs either by an id or by filters")
        wanted = action.narrow(wanted)

        def find(tx: Transaction) -> dict[str, Chosen]:
            if job_id is None:
                names = self.profiles(tx, named)
                return {name: {**job_search.ids_of(tx, name, wanted)} for name in names}
            if (job := job_search.find(tx, job_id)) is None:
                raise InvalidInput(f"there is no job {job_id}")
            return {job.profile: {job_id: job.state}}

        return await self.site.read(find)

    async def carry_out(self, work: Callable[[], Outcome]) -> None:
        """Do the work and return to the form's page. Work that takes long goes on meanwhile."""
        running = in_thread(partial(_logged, work))
        running.add_done_callback(lambda _: self.site.changed())
        await asyncio.wait([running], timeout=JOURNAL_SECONDS)
        unfinished = ["This is taking a while, and goes on for as long as Flower runs."], False
        lines, failed = running.result() if running.done() else unfinished
        self.leave_notice(lines, failed=failed)
        self.redirect(self.origin_page(), status=303)


class Retry(_Action):
    """Queues dead letters again."""

    async def post(self) -> None:
        await self.carry_out(partial(_change, self.site, RETRY, await self.choose(RETRY)))


class Discard(_Action):
    """Asks whether to discard some jobs and, on a second request, discards just those."""

    async def post(self) -> None:
        if key := self.get_body_argument("confirmed", ""):
            await self.carry_out(partial(_change, self.site, DISCARD, self.site.confirm(key)))
            return
        chosen = {name: jobs for name, jobs in (await self.choose(DISCARD)).items() if jobs}
        if not chosen:
            await self.carry_out(partial(_change, self.site, DISCARD, chosen))
            return
        await self.render(
            "confirm.html",
            what={
                name: operations.describe_choice(Counter(chosen[name].values())) for name in chosen
            },
            total=sum(map(len, chosen.values())),
            job_id=self.job_id("id"),
            key=self.site.propose(chosen),
            back=self.origin_page(),
        )


class PauseOrResume(_Action):
    """Stops or restarts the deliveries of one profile, or of all."""

    async def post(self, verb: str) -> None:
        named = self.profile_name()
        names = await self.site.read(lambda tx: self.profiles(tx, named))
        await self.carry_out(partial(_set_paused, self.site, names, paused=verb == "pause"))


def _logged(work: Callable[[], Outcome]) -> Outcome:
    """Run an action and log its outcome, which nobody may be waiting for any more."""
    try:
        lines, failed = work()
    except Exception as error:  # noqa: BLE001 - the thread's outer edge
        lines, failed = (
            ["The action stopped early.", *status.cause_and_remedy(describe(error))],
            True,
        )
    log.log(logging.WARNING if failed else logging.INFO, "From a page: %s", " ".join(lines))
    return lines, failed


def _change(site: Site, action: Action, chosen: dict[str, Chosen]) -> Outcome:
    ids = [job for jobs in chosen.values() for job in jobs]
    refusals = [
        refusal
        for name, jobs in chosen.items()
        for refusal in action.apply(site.database_of(name), name, jobs)
        if refusal
    ]
    lines = [operations.describe_outcome(action, len(ids) - len(refusals), ids)]
    lines += [f"{each[:1].upper()}{each[1:]}." for each in refusals[:_REFUSALS_SHOWN]]
    if action is RETRY:
        lines += _start_stack(site, [name for name, jobs in chosen.items() if jobs])
    return list(filter(None, lines)), bool(refusals)


def _set_paused(site: Site, names: list[str], *, paused: bool) -> Outcome:
    for name in names:
        with site.database_of(name).write() as tx:
            (providers.pause if paused else providers.resume)(tx, name)
    subject = f"The profile {names[0]} is" if len(names) == 1 else f"{len(names)} profiles are"
    if paused:
        return [f"{subject} paused. Calls that are under way will finish."], False
    return [f"{subject} delivering again.", *_start_stack(site, names)], False


def _start_stack(site: Site, profiles: Collection[str]) -> list[str]:
    """Start the home's stack if it has new work, as the commands do. Return why that failed."""
    if site.profile.name not in profiles or site.profile.in_fleet:
        return []
    try:
        with closing(Runtime(site.profile.home, forwards=False)) as runtime:
            runtime.find_worker()
    except MemspoolError as error:
        return [f"No worker was started: {error}."]
    return []
