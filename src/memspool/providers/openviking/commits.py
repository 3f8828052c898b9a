"""Commits a session, which has the server draw memories from it, and follows that to its end.

The server archives the messages first, and never returns to an archive whose extraction failed.
So a failure is a dead letter, and retrying it sends the journal's turns to a session of their own.
"""

import time
from dataclasses import asdict, dataclass, replace
from typing import Any

from memspool.providers.contract import Job
from memspool.providers.http import segment
from memspool.providers.openviking import sessions
from memspool.providers.openviking.api import Missing, Server, records
from memspool.providers.openviking.uris import digest, session_name
from memspool.providers.outcomes import Receipt, Rejected, Unavailable, Unfinished

_LONGEST_SECONDS = 3600
_STEP = "commit"


@dataclass(frozen=True)
class _Progress:
    redo: int = 0
    count: int = 0
    """How many messages the session held for the first commit."""
    earlier: list[str] | None = None
    """The session's tasks before this commit. A lost reply's task is the one not among them."""
    task: str | None = None
    archive: str | None = None
    since: float | None = None


def redo_name(session: str, key: str, number: int) -> str:
    return f"{session}-redo-{digest(key)[:8]}-{number}"


class Commit:
    """One job's commit of its session, which goes on from the step last recorded."""

    def __init__(self, server: Server, job: Job[Any]) -> None:
        self.server = server
        self.job = job
        self.progress = _Progress(**job.steps.get(_STEP) or {})

    def run(self) -> Receipt:
        if self.progress.earlier is None and not self._prepare():
            return Receipt()
        return self._follow(self.progress.task or self._start())

    @property
    def _session(self) -> str:
        name, redo = session_name(self.job.origin.session_id, self.server.peer), self.progress.redo
        return redo_name(name, self.job.key, redo) if redo else name

    def _prepare(self) -> bool:
        """Record the session's state before the commit. Return False if nothing is waiting."""
        count = self.progress.count
        if self.progress.redo:
            key = f"{self.job.key}.redo{self.progress.redo}"
            sessions.append(self.server, self.job, self._session, key, self._from_the_journal())
        elif not (count := self._waiting_messages()):
            return False
        self._record(count=count, earlier=self._tasks())
        return True

    def _waiting_messages(self) -> int:
        try:
            session = self.server.read(dict, "GET", f"/sessions/{segment(self._session)}")
        except Missing:
            return 0
        if not isinstance(count := session.get("message_count"), int):
            raise Unavailable("OpenViking did not say how many messages the session has")
        if count and self.server.peer and not sessions.is_for_peers_only(session):
            raise Rejected(
                "OpenViking ignored a private session's memory policy, so a commit would share its "
                "memories; upgrade the server, and drop the job with `memspool jobs discard`"
            )
        return count

    def _from_the_journal(self) -> list[sessions.Wire]:
        """Return the last turns' messages, as another commit may have taken the earlier ones."""
        found: list[sessions.Wire] = []
        for turn in reversed(self.job.history()):
            if len(found) < self.progress.count:
                found[:0] = sessions.of_turn(turn, self.server.agent, self.server.peer)
        if not found:
            raise Rejected(
                "the journal does not have these turns, so their extraction cannot be redone; "
                "drop the job with `memspool jobs discard`"
            )
        return found

    def _start(self) -> str:
        path = f"/sessions/{segment(self._session)}/commit"
        reply = self.server.write("POST", path, json={"keep_recent_count": 0})
        # A second commit is skipped, and names no task.
        task = reply.get("task_id") or next(
            (task for task in self._tasks() if task not in (self.progress.earlier or ())), None
        )
        if task is None:
            raise self._failed("OpenViking archived a session and shows no extraction for it")
        self._record(task=task, archive=reply.get("archive_uri"), since=time.time())
        return str(task)

    def _follow(self, task_id: str) -> Receipt:
        task = self.server.task(task_id)
        if task is None:
            if self.progress.archive and self.server.exists(f"{self.progress.archive}/.done"):
                return Receipt()
            raise self._failed("OpenViking no longer knows how a session's extraction ended")
        if task.get("status") == "completed":
            return Receipt()
        if task.get("status") in ("failed", "cancelled"):
            problem = "OpenViking failed to draw memories from a session"
            raise self._failed(problem, self.server.quote(task.get("error") or task["status"]))
        if self.progress.since is None:
            self._record(since=time.time())
        waited = time.time() - (self.progress.since or 0)
        if waited > _LONGEST_SECONDS:
            self._record(since=None)
            raise Rejected(
                "OpenViking has not finished a session's extraction within an hour; see its log, "
                "and wait for it again with `memspool jobs retry`"
            )
        raise Unfinished(min(max(waited / 4, 1), 15))

    def _failed(self, problem: str, detail: str | None = None) -> Rejected:
        self._record(_Progress(redo=self.progress.redo + 1, count=self.progress.count))
        remedy = "check the model in its ov.conf, then redo it with `memspool jobs retry`"
        return Rejected(f"{problem}; {remedy}", detail=detail)

    def _tasks(self) -> list[str]:
        """List the ids of the session's commit tasks, newest first."""
        query = {"task_type": "session_commit", "resource_id": self._session}
        found = self.server.read(list, "GET", "/tasks", params=query)
        return [task["task_id"] for task in records(found, "task_id")]

    def _record(self, progress: _Progress | None = None, **changes: Any) -> None:
        progress = replace(progress or self.progress, **changes)
        self.job.steps.record(_STEP, asdict(progress))
        self.progress = progress
