"""`memspool flower`, which shows the queue in a browser."""

from typing import Annotated

import typer

from memspool.cli.options import UsedHomeOption
from memspool.cli.terminal import fail
from memspool.config.profile import Profile
from memspool.config.stack import StackFiles
from memspool.journal import open_journal
from memspool.workers import logs
from memspool.workers.local import private_redis


def flower(
    home: UsedHomeOption = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on.")
    ] = 5555,
    address: Annotated[
        str, typer.Option(metavar="IP", help="Any but loopback needs MEMSPOOL_FLOWER_PASSWORD.")
    ] = "127.0.0.1",
) -> None:
    """Watch the tasks in a browser, read-only."""
    from memspool.workers.monitoring.endpoint import listen
    from memspool.workers.monitoring.flower_access import Access

    profile = Profile.load(home)
    access = Access.load(profile, address)
    _need_redis(profile)
    with listen(address, port) as listener:
        database = open_journal(profile)
        logs.configure()
        from memspool.workers.monitoring.flower import serve

        serve(profile, database, access, listener)


def _need_redis(profile: Profile) -> None:
    info = StackFiles(profile.home).info()
    if profile.settings.redis_url or (info and info.redis_socket):
        return
    if not private_redis.find_program():
        fail(
            "Flower needs Redis, and neither redis-server nor valkey-server is on PATH; install "
            "one (`apt install redis-server`, `brew install redis`) and run `memspool down`, or "
            "set redis_url. `memspool status` and `memspool metrics` work without it"
        )
    if info:
        fail(
            "Flower needs Redis, and the stack was started without one; "
            "run `memspool down`, then `memspool up --detach`"
        )
