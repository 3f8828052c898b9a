"""Commands that a service manager runs."""

from pathlib import Path
from typing import Annotated

import typer

from memspool.cli.common import fail
from memspool.config.profile import Profile, resolve_home
from memspool.workers import logs


def worker(
    homes: Annotated[
        list[Path] | None, typer.Option("--home", help="A Hermes home to serve. May be repeated.")
    ] = None,
) -> None:
    """Run one worker in the foreground, for a service manager to supervise."""
    from memspool.workers.worker import Worker

    logs.configure()
    distinct = dict.fromkeys(map(resolve_home, homes or [resolve_home()]))
    profiles = [Profile.load(home) for home in distinct]
    urls = {profile.settings.redis_url for profile in profiles}
    if len(urls) > 1:
        fail("the homes of one worker must have the same redis_url")
    if not Worker(profiles, urls.pop()).run():
        fail("profile, database_url or redis_url has changed; start the worker again")
