"""Delivers each text to ByteRover once. Its own model decides what becomes a note.

brv has no idempotency key, and its task outlives the command that began it. So the time of each
send is recorded first, and before another brv's log is searched for that text since that time.
A marker in the text would be simpler, but the model might copy it into a note.
"""

import hashlib
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from typing import Any, Literal

from memspool.config.sources import HomeFiles
from memspool.events import Mirror, Origin, PreCompress, SessionEnd, ToolUse, Turn
from memspool.providers.byterover import texts, tools
from memspool.providers.byterover.brv import Brv, Entry
from memspool.providers.contract import Adapter, Job, Memory, Steps
from memspool.providers.digests import user_digest
from memspool.providers.outcomes import Receipt, Rejected, Unavailable, Unfinished
from memspool.text.sequences import interleave

_RECALLED = 5
_TREES_KEPT = 256  # each remembers that brv has confirmed its folder
_MISS = "No matching knowledge"
_JOINED = "sent with others"
_FRONT_MATTER = re.compile(r"\A---\n(.*?)\n---\n", re.DOTALL)
_SUMMARY = re.compile(r"^summary: +(?![>|])(.+\n?)", re.MULTILINE)
_STATUS = {
    "cliVersion": "Version",
    "authStatus": "Cloud login (optional)",
    "contextTreeStatus": "Tree",
    "projectRoot": "Folder",
}
_MOST_FAILURES = 3
_SLOW_SECONDS = 120
_SLOW = "an earlier try is still running in ByteRover; see `brv curate view`"
_LOST_SECONDS = 660  # brv's log gives a task up after ten minutes
_SHORTEST_POLL, _LONGEST_POLL = 1.0, 15.0
_NONE_APPLIED = "ByteRover could apply none of its model's changes; see `brv curate view --detail`"

_Effect = Literal["changed", "none reported"]


class ByteRoverAdapter(Adapter):
    """Has brv curate each event into the user's tree of notes, and searches those notes."""

    def __init__(self, files: HomeFiles) -> None:
        self._tree = lru_cache(_TREES_KEPT)(partial(Brv, files))

    def sync_turns(self, jobs: Sequence[Job[Turn]]) -> Receipt:
        groups = list(_groups([job for job in jobs if not texts.is_short(job.payload)]))
        for group in groups:
            unsent = [job for job in group if not job.steps.get(_JOINED)]
            if unsent:
                self._curate(group[0], _text_of(group))
            if group is not groups[-1]:  # if a later group is rejected, each turn comes back alone
                for job in unsent:
                    job.steps.record(_JOINED, True)
        return Receipt(contacted=bool(groups))

    def pre_compress(self, job: Job[PreCompress]) -> Receipt:
        return self._send(job, texts.of_compression(job.history(), len(job.recent())))

    def session_end(self, job: Job[SessionEnd]) -> Receipt:
        return self._send(job, texts.of_end(job.recent()))

    def mirror(self, job: Job[Mirror]) -> Receipt:
        return self._send(job, texts.of_mirror(job.payload))

    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        content = tools.CURATE.parse(job.payload.arguments).content
        if self._curate(job, texts.of_note(content)):
            return Receipt(result={"result": "Stored in ByteRover's notes."})
        return Receipt(result={"result": "ByteRover read it, but reports no change to its notes."})

    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        if use.name == tools.STATUS.name:
            status = self._tree(user_digest(origin)).status()
            lines = (f"{label}: {status[key]}" for key, label in _STATUS.items() if key in status)
            return {"status": "\n".join(lines)}
        question = tools.QUERY.parse(use.arguments).query
        trees = self._trees_to_read(origin)
        # Only the first tree is queried, as a query may call the model and take the tool's wait.
        answer = trees[0].query(question).strip() if trees else ""
        if not answer or _MISS in answer:  # brv repeats a miss for a minute, even after a curate
            found = _search(trees, question)
        else:
            found = [answer, *_search(trees[1:], question)]
        return {"result": "\n\n".join(found) or "No relevant note was found."}

    def recall(self, query: str, origin: Origin) -> list[Memory]:
        """Recall with `brv search`, which unlike `query` calls no model and caches no answer."""
        # No ref: excerpts of one note differ with the question, and are not versions of each other.
        return [Memory(excerpt) for excerpt in _search(self._trees_to_read(origin), query)]

    def check(self, origin: Origin) -> None:
        self._tree("").status()
        self._tree("").query("connection check")  # which fails if no model is connected

    def close(self) -> None:
        """Leave brv's daemon running: it serves the user's other projects, and exits when idle."""

    def _send(self, job: Job[Any], contents: list[str]) -> Receipt:
        if contents:
            self._curate(job, contents)
        return Receipt(contacted=bool(contents))

    def _curate(self, job: Job[Any], contents: list[str]) -> bool:
        """Curate the texts in order, skipping those done, and tell whether brv reports a change.

        A rejected part does not keep back those after it, and is raised last.
        """
        brv = self._tree(user_digest(job.origin))
        parts = [_Part(brv, job.steps, f"{n} {_digest(c)}", c) for n, c in enumerate(contents)]
        detail = None
        for part in parts:
            if part.step.effect or part.step.rejection:
                continue
            try:
                part.record(_Step(effect=part.deliver()))
            except Rejected as error:
                part.record(_Step(rejection=str(error)))
                detail = error.detail
        if rejected := [part for part in parts if part.step.rejection]:
            reason = str(rejected[-1].step.rejection)
            for part in rejected:
                part.record(_Step())  # for when the user retries the dead letter
            raise Rejected(reason, detail=detail)
        return any(part.step.effect == "changed" for part in parts)

    def _trees_to_read(self, origin: Origin) -> list[Brv]:
        """Return the shared tree or, for an isolated user, theirs and that, less any empty one."""
        trees = [self._tree("")]
        if origin.isolated:
            own = self._tree(user_digest(origin))
            trees = [tree for tree in (own, *trees) if tree.may_have_notes()]
        for tree in trees:
            tree.check_tree()
        return trees


@dataclass(frozen=True)
class _Step:
    sent_at: float | None = None
    failures: int = 0
    """Tasks that ended with every one of their operations failed."""
    effect: _Effect | None = None
    rejection: str | None = None


@dataclass
class _Part:
    """One text to curate, with the step of its job that records how far it has come."""

    brv: Brv
    steps: Steps
    name: str
    text: str

    @property
    def step(self) -> _Step:
        return _Step(**self.steps.get(self.name) or {})

    def record(self, step: _Step) -> None:
        self.steps.record(self.name, {key: value for key, value in asdict(step).items() if value})

    def deliver(self) -> _Effect:
        self.brv.check_tree()
        if self.step.sent_at and (effect := self._earlier_effect(self.step.sent_at)):
            return effect
        now = time.time()
        self.record(replace(self.step, sent_at=now))
        if self.brv.curate(self.text):
            return "changed"
        return self._effect(self._logged(now)) or "none reported"

    def _earlier_effect(self, sent_at: float) -> _Effect | None:
        """Return the effect of an earlier attempt, or None if the text has to be sent again."""
        entries = self._logged(sent_at)
        if effect := self._effect(entries):
            return effect
        age = time.time() - sent_at
        if any(entry.status == "processing" for entry in entries) and age < _LOST_SECONDS:
            wait = min(max(age / 10, _SHORTEST_POLL), _LONGEST_POLL)
            raise Unfinished(wait, trouble=_SLOW if age > _SLOW_SECONDS else None)
        if self.brv.stop_stray_curate():
            raise Unfinished(_SHORTEST_POLL)  # it may have got through since the log was read
        return None

    def _logged(self, sent_at: float) -> list[Entry]:
        digest = _digest(self.text)
        since = (entry for entry in self.brv.log() if _began_since(entry, sent_at))
        return [entry for entry in since if _digest(entry.text or "") == digest]

    def _effect(self, entries: list[Entry]) -> _Effect | None:
        """Return the logged tasks' effect, or None if none is complete. Raise if all failed."""
        # brv also calls a task complete when all that it tried failed.
        completed = [entry for entry in entries if entry.status == "completed"]
        if any(entry.count("added", "updated", "merged", "deleted") for entry in completed):
            return "changed"
        if not any(entry.count("failed") for entry in completed):
            return "none reported" if completed else None
        failures = self.step.failures + 1
        if failures >= _MOST_FAILURES:
            raise Rejected(_NONE_APPLIED)
        self.record(_Step(failures=failures))
        raise Unavailable(_NONE_APPLIED)


def _search(trees: Sequence[Brv], query: str) -> list[str]:
    """Take the best excerpts from each tree in turn, as the scores of two trees do not compare."""
    each = [tree.search(query, _RECALLED) for tree in trees]
    excerpts = map(_readable, interleave(*each))
    return list(filter(None, excerpts))[:_RECALLED]


def _text_of(group: Sequence[Job[Turn]]) -> list[str]:
    return texts.of_turns(job.payload.by(job.origin.author) for job in group)


def _groups(jobs: Sequence[Job[Turn]]) -> Iterator[list[Job[Turn]]]:
    """Yield runs of turns that fit one curate. A turn that needs several stands alone."""
    group: list[Job[Turn]] = []
    for job in jobs:
        if group and len(_text_of([*group, job])) > 1:
            yield group
            group = []
        group.append(job)
    if group:
        yield group


def _readable(excerpt: str) -> str:
    """Reduce a note's front matter to its summary, the only field that says anything."""

    def summary(front: re.Match[str]) -> str:
        found = _SUMMARY.search(front[1])
        return f"{found[1].strip()}\n" if found else ""

    return _FRONT_MATTER.sub(summary, excerpt).strip()


def _began_since(entry: Entry, moment: float) -> bool:
    if entry.started is None:
        return True
    precision = 0.001 if entry.started.microsecond else 1
    return entry.started.timestamp() + precision > moment


def _digest(text: str) -> str:
    """Hash a text without its white space, which brv trims and whose line ends it rewrites."""
    words = " ".join(text.replace("\ufeff", " ").split())
    return hashlib.blake2b(words.encode(errors="replace"), digest_size=8).hexdigest()
