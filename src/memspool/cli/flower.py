"""`memspool flower`, which shows the queue in a browser."""

from typing import Annotated

import typer

from memspool.cli.options import UsedHomeOption
from memspool.config.profile import Profile
from memspool.journal import open_journal
from memspool.workers import logs


def flower(
    home: UsedHomeOption = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on.")
    ] = 5555,
    address: Annotated[
        str,
        typer.Option(
            metavar="IP",
            help="The address to listen on. Any but loopback needs MEMSPOOL_FLOWER_PASSWORD.",
        ),
    ] = "127.0.0.1",
) -> None:
    """Watch the queue in a browser. With a password, also retry, discard and pause there."""
    from memspool import dashboard
    from memspool.workers.monitoring.endpoint import listen
    from memspool.workers.monitoring.flower import serve
    from memspool.workers.monitoring.flower_access import Access

    profile = Profile.load(home)
    access = Access.load(profile, address)
    with listen(address, port) as listener:
        database = open_journal(profile)
        logs.configure()
        serve(profile, database, access, listener, dashboard.pages(profile, access))
