"""Records who is speaking and where, while that is known: in the agent's own process."""

import os
from pathlib import Path

from memspool.events import Origin
from memspool.ingest import arguments
from memspool.ingest.cleaning import Cleaner
from memspool.text.safe import storable

_BACKGROUND = {"cron", "subagent", "flush"}


def origin_here(
    cleaner: Cleaner, id: object, user_id: object, platform: object, title: object
) -> Origin:
    cwd = _working_directory()
    named = arguments.optional_name(title, "title")
    return Origin(
        session_id=arguments.name(id, "id"),
        user_id=arguments.user_id(user_id),
        platform=arguments.optional_name(platform, "platform") or "cli",
        title=cleaner.text(named) if named else None,
        cwd=_stored(cwd),
        repository=_stored(_repository(cwd)),
    )


def is_background(origin: Origin, agent_context: object) -> bool:
    return bool({origin.platform.lower(), str(agent_context).lower()} & _BACKGROUND)


def _working_directory() -> Path | None:
    try:
        return Path.cwd()
    except FileNotFoundError:
        return None  # it was deleted under the agent


def _repository(cwd: Path | None) -> Path | None:
    places = (cwd, *cwd.parents) if cwd else ()
    return next((place for place in places if os.path.lexists(place / ".git")), None)


def _stored(path: Path | None) -> str | None:
    return storable(str(path)) if path else None
