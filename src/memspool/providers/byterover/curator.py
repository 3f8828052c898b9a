"""Has each text curated once.

brv has no idempotency key, and its task outlives the command that began it. So the time of each
send is recorded first, and before another brv's log is searched for that text since that time.
A marker in the text would be simpler, but the model might copy it into a note.
"""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from enum import StrEnum

from memspool.providers.byterover.brv import Brv, Entry
from memspool.providers.contract import Steps
from memspool.providers.outcomes import Rejected, Unavailable, Unfinished

_MOST_FAILURES = 3
_SLOW_SECONDS = 120
_SLOW = "an earlier try is still running in ByteRover; see `brv curate view`"
_LOST_SECONDS = 660  # brv's log gives a task up after ten minutes
_SHORTEST_POLL, _LONGEST_POLL = 1.0, 15.0


class Effect(StrEnum):
    CHANGED = "changed"
    NONE_REPORTED = "none reported"


@dataclass(frozen=True)
class _Step:
    sent_at: float | None = None
    failures: int = 0
    """Tasks that ended with every one of their operations failed."""
    effect: str | None = None
    rejection: str | None = None


@dataclass
class _Part:
    steps: Steps
    name: str
    text: str

    @property
    def step(self) -> _Step:
        return _Step(**self.steps.get(self.name) or {})

    def record(self, step: _Step) -> None:
        self.steps.record(self.name, {key: value for key, value in asdict(step).items() if value})


class Curator:
    def __init__(self, brv: Brv) -> None:
        self._brv = brv

    def curate(self, steps: Steps, texts: Sequence[str]) -> bool:
        """In order, skipping those done. True if brv reports a change to its notes.

        A rejected part does not keep back those after it, and is raised last.
        """
        parts = [_Part(steps, f"{n} {_digest(text)}", text) for n, text in enumerate(texts)]
        detail = None
        for part in parts:
            if part.step.effect or part.step.rejection:
                continue
            try:
                part.record(_Step(effect=self._deliver(part)))
            except Rejected as error:
                part.record(_Step(rejection=str(error)))
                detail = error.detail
        if rejected := [part for part in parts if part.step.rejection]:
            reason = str(rejected[-1].step.rejection)
            for part in rejected:
                part.record(_Step())  # for when the user retries the dead letter
            raise Rejected(reason, detail=detail)
        return any(part.step.effect == Effect.CHANGED for part in parts)

    def _deliver(self, part: _Part) -> Effect:
        self._brv.check_tree()
        if part.step.sent_at and (effect := self._earlier_effect(part, part.step.sent_at)):
            return effect
        now = time.time()
        part.record(replace(part.step, sent_at=now))
        if self._brv.curate(part.text):
            return Effect.CHANGED
        return _effect(part, self._logged(part, now)) or Effect.NONE_REPORTED

    def _earlier_effect(self, part: _Part, sent_at: float) -> Effect | None:
        """None if the text has to be sent again."""
        entries = self._logged(part, sent_at)
        if effect := _effect(part, entries):
            return effect
        age = time.time() - sent_at
        if any(entry.status == "processing" for entry in entries) and age < _LOST_SECONDS:
            wait = min(max(age / 10, _SHORTEST_POLL), _LONGEST_POLL)
            raise Unfinished(wait, trouble=_SLOW if age > _SLOW_SECONDS else None)
        if self._brv.stop_stray_curate():
            raise Unfinished(_SHORTEST_POLL)  # it may have got through since the log was read
        return None

    def _logged(self, part: _Part, sent_at: float) -> list[Entry]:
        digest = _digest(part.text)
        since = (entry for entry in self._brv.log() if _began_since(entry, sent_at))
        return [entry for entry in since if _digest(entry.text or "") == digest]


def _effect(part: _Part, entries: list[Entry]) -> Effect | None:
    """None if no task is complete. One is also called complete when all that it tried failed."""
    completed = [entry for entry in entries if entry.status == "completed"]
    if any(entry.count("added", "updated", "merged", "deleted") for entry in completed):
        return Effect.CHANGED
    if not any(entry.count("failed") for entry in completed):
        return Effect.NONE_REPORTED if completed else None
    failures = part.step.failures + 1
    message = "ByteRover could apply none of its model's changes; see `brv curate view --detail`"
    if failures >= _MOST_FAILURES:
        raise Rejected(message)
    part.record(_Step(failures=failures))
    raise Unavailable(message)


def _began_since(entry: Entry, moment: float) -> bool:
    if entry.started is None:
        return True
    precision = 0.001 if entry.started.microsecond else 1
    return entry.started.timestamp() + precision > moment


def _digest(text: str) -> str:
    """Blind to white space, which brv trims and whose line ends it rewrites."""
    words = " ".join(text.replace("\ufeff", " ").split())
    return hashlib.blake2b(words.encode(errors="replace"), digest_size=8).hexdigest()
