"""What adapters share in using a job's steps."""

from collections.abc import Callable
from typing import Any

from memspool.providers.contract import Steps


def once(steps: Steps, name: str, find: Callable[[], Any]) -> Any:
    """What `find` gave on the first attempt, before the write could change its answer."""
    if steps.get(name) is None:
        steps.record(name, find())
    return steps.get(name)
