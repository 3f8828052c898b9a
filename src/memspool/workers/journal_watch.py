"""What a worker does once for a whole journal: it looks for work, and keeps its heartbeat."""

import math
import time
from collections.abc import Callable

from memspool.journal.queue import activity, workers
from memspool.tasks.context import ProfileContext
from memspool.workers.profile_timers import ProfileTimers, SharedState
from memspool.workers.timers import until_multiple_of

_SHARED_SECONDS = 0.2  # between looks at a server, which many workers may be asking
_SECONDS_EACH = 0.005  # between looks at a quiet file, for each profile that the worker serves
_SPARING_SECONDS = 8  # a worker counts as gone after 12
_REREAD_SECONDS = activity.HORIZON_SECONDS - 5
_SLOWING = 60  # a file is looked at so many times within the time that it has been quiet


class JournalWatch:
    """Wakes the timers of the profiles in one SQLite file, or in one PostgreSQL database."""

    def __init__(self, first: ProfileContext, shared: SharedState) -> None:
        self._database = database = first.database
        self.profiles: dict[str, ProfileTimers] = {}
        self._shared = shared
        self._revision: object = None
        self._due: list[activity.Due] = []
        self._marks: activity.IndexMarks | None = None
        self._index_requests: set[tuple[str, str]] = set()
        self._clock_offset = self._read_at = 0.0
        self._active_at = -math.inf
        self._has_beaten = False
        self._reopenings = database.reopenings
        name = "the journal" if database.shared else first.name
        self._beating = shared.maintenance.add(f"the heartbeat of {name}", self._beat, min_gap=0.1)
        self._looking = shared.scheduling.add(f"the scheduler of {name}", self._look)
        self.timers = self._beating, self._looking

    def add(self, profile: ProfileTimers) -> None:
        """Look out for one more profile."""
        self.profiles[profile.context.name] = profile
        profile.watch(self._looking.health)
        self._beating.wake()

    def cancel(self) -> None:
        """Stop looking, and stop the heartbeat."""
        for timer in self.timers:
            timer.cancel()

    def leave(self) -> None:
        """Hand every profile over to other workers, the most urgent part first."""
        profiles = self.profiles.copy()
        for profile in profiles.values():
            if profile.context.leases:
                profile.maintenance.leave()
        with self._database.write(lock="none", durable=False, timeout=1) as tx:
            workers.leave(tx, self._shared.worker_id, *profiles)
        for profile in profiles.values():
            profile.indexer.leave()

    def _beat(self) -> float:
        shared, profiles = self._shared, self.profiles.copy()
        stores = [store for each in profiles.values() if (store := each.maintenance.store)]
        # Each file takes a commit of its own, which is most of what an idle profile costs. So with
        # many of them, the heartbeat is slower, and its own commit is no reason to read the file.
        sparing = shared.spares(self._database)
        with self._database.write(lock="none", durable=False) as tx:
            quiet = sparing and self._has_beaten and self._database.revision() == self._revision
            idle_seconds = time.monotonic() - shared.dispatcher.active_at
            workers.beat_for_all(tx, shared.worker_id, list(profiles), idle_seconds)
            workers.renew_stores(tx, stores)
        if quiet:  # a commit that slips in just now is found when the file is next read anyway
            self._revision = self._database.revision()
        self._has_beaten = True
        return until_multiple_of(_SPARING_SECONDS if sparing else workers.HEARTBEAT_SECONDS)

    def _look(self) -> float:
        """Read what is due if the journal may have changed, and wake the timers for it."""
        revision = self._database.revision()
        if self._database.reopenings != self._reopenings:
            self._reopenings, self._revision, self._marks = self._database.reopenings, None, None
            self._has_beaten = False
            self._beating.wake()
            self._wake_all(ProfileTimers.check_soon)
        now = time.monotonic()
        if revision is None or revision != self._revision or now > self._read_at + _REREAD_SECONDS:
            self._read()
            self._revision, self._read_at = revision, now
            now = time.monotonic()
        for due in self._due:
            if due.at <= now + self._clock_offset and (profile := self.profiles.get(due.profile)):
                profile.wake_for(due)
                self._active_at = now
        return self._pause(quiet_seconds=now - self._active_at)

    def _pause(self, quiet_seconds: float) -> float:
        if self._database.shared:
            return _SHARED_SECONDS
        slowest = max(_SECONDS_EACH * len(self._shared.contexts), self._shared.sweep_seconds)
        if quiet_seconds / _SLOWING > slowest:
            return until_multiple_of(slowest)
        return max(quiet_seconds / _SLOWING, self._shared.sweep_seconds)

    def _read(self) -> None:
        before, added = self._marks, set[str]()
        with self._database.read(snapshot=False) as tx:
            self._clock_offset = tx.now - time.monotonic()
            self._due = activity.due(tx, self._shared.worker_id)
            marks = activity.index_marks(tx)
            if before and marks != before:
                added = activity.indexable_since(tx, before)
            if not before or marks.requests != before.requests:
                known, self._index_requests = self._index_requests, activity.index_requests(tx)
                added |= {profile for profile, _ in self._index_requests - known}
        self._marks = marks
        if not before or marks.workers != before.workers:  # the one that indexed may have gone
            self._wake_all(ProfileTimers.index_soon)
        for profile in filter(None, map(self.profiles.get, added)):
            profile.index_soon()

    def _wake_all(self, wake: Callable[[ProfileTimers], None]) -> None:
        for profile in self.profiles.copy().values():
            wake(profile)
