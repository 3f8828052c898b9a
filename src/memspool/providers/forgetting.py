"""What adapters share in taking a write back."""

import time

from memspool.events import Forget, Sent
from memspool.providers.contract import Job
from memspool.providers.outcomes import Unfinished
from memspool.providers.steps import once

_MOST_AFTER_A_SPLIT = 4
_POLL_SECONDS = 2.0
_PATIENCE_SECONDS = 3600.0


def part_keys(write: Sent, limit: int) -> list[str]:
    """At least the keys under which `parts.send_in_parts` may have sent it."""
    keys = [write.key]
    if write.chars > limit and len(write.keys) <= 1:  # two parts in a row exceed the limit
        keys += [f"{write.key}.{n}" for n in range(1, 2 * write.chars // limit + 2)]
    for name, done in write.steps.items():
        if name.startswith(write.key):
            keys.append(name)
            if isinstance(done, str):  # it was too large, and was split again
                keys += [f"{name}.{n}" for n in range(1, _MOST_AFTER_A_SPLIT + 1)]
    return list(dict.fromkeys(keys))


def wait_for_running_work(job: Job[Forget]) -> None:
    """Work that still runs would store its result after the delete. Returns after an hour of it."""
    if time.time() - once(job.steps, "waiting since", time.time) < _PATIENCE_SECONDS:
        raise Unfinished(_POLL_SECONDS)
