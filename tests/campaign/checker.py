"""Judges a campaign from what agents were told and what the provider stored, and nothing else.

Each word that an agent writes is unique. A compression or an end has no words, and is known by the
last word before it in its session.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

MARKS = ("checkpoint", "end")


@dataclass(frozen=True)
class Call:
    stream: str
    kind: str
    words: list[str]
    accepted: bool
    """False if it raised or its agent was killed in it, which allows it to be stored or not."""


@dataclass(frozen=True)
class Record:
    stream: str
    kind: str
    words: list[str]
    key: str
    holder: int = 0
    """Rises with each worker that takes the stream."""
    looked_at: int | None = None
    """How many records there were when its sender looked for it and did not find it."""


@dataclass
class Verdict:
    lost: list = field(default_factory=list)
    doubled: list = field(default_factory=list)
    out_of_order: list = field(default_factory=list)
    never_ended: list = field(default_factory=list)
    never_written: list = field(default_factory=list)
    raced: list = field(default_factory=list)
    """Doubled in the race that read-back cannot close. Only these are no fault of Memspool's."""

    @property
    def faults(self):
        return {name: found for name, found in vars(self).items() if found and name != "raced"}


def check(calls, records, *, reads_back):
    verdict = Verdict()
    told, stored = defaultdict(list), defaultdict(list)
    for call in calls:
        told[call.stream].append(call)
    for record in _less_races(records, verdict) if reads_back else records:
        stored[record.stream].append(record)
    for stream in sorted(told.keys() | stored.keys()):
        _check_stream(stream, told[stream], stored[stream], verdict)
    return verdict


def _less_races(records, verdict):
    """A worker that is overtaken may have one request on its way, which no look can see."""
    first_at, newest, late = {}, Counter(), set()
    for position, record in enumerate(records):
        sender = record.stream, record.holder
        first = first_at.setdefault(record.key, position)
        straggles = record.holder < newest[record.stream] and sender not in late
        crossed = record.looked_at is not None and record.looked_at <= first
        if record.holder < newest[record.stream]:
            late.add(sender)
        newest[record.stream] = max(newest[record.stream], record.holder)
        if first < position and (straggles or crossed):
            verdict.raced.append(record.key)
        else:
            yield record


def _check_stream(stream, calls, records, verdict):
    written, arrived = list(_items(calls)), list(_items(records))
    place = {item: index for index, (item, _) in enumerate(written)}
    times = Counter(item for item, _ in arrived)
    verdict.lost += [item for item, call in written if call.accepted and item not in times]
    verdict.doubled += [item for item, count in times.items() if count > 1]
    known = [item for item in times if item in place and not item.startswith("end ")]
    verdict.out_of_order += [b for a, b in pairwise(known) if place[a] > place[b]]
    # Memspool ends a session of its own accord too: when it is idle, and at intervals.
    verdict.never_written += [i for i in times if i not in place and not i.startswith("end ")]
    turns = [word for record in records if record.kind == "turn" for word in record.words]
    if turns and f"end after {turns[-1]}" not in times:
        verdict.never_ended.append(stream)


def _items(entries):
    last = None
    for entry in entries:
        for last in entry.words:
            yield last, entry
        if entry.kind in MARKS:
            yield f"{entry.kind} after {last}", entry
