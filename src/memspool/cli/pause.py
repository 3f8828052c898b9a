"""Commands that stop and restart a profile's deliveries."""

from contextlib import closing

from memspool.cli.terminal import UsedHomeOption, say
from memspool.ingest.runtime import Runtime
from memspool.journal.queue import providers


def pause(home: UsedHomeOption = None) -> None:
    """Stop delivering, on every worker. Writes are still accepted, and recall still works."""
    with closing(Runtime(home)) as runtime, runtime.database.write() as tx:
        providers.pause(tx, runtime.profile.name)
    say(f"The profile {runtime.profile.name} is paused until `memspool resume`.")
    say("Calls that are under way will finish.")


def resume(home: UsedHomeOption = None) -> None:
    """Deliver again after a pause."""
    with closing(Runtime(home)) as runtime, runtime.appending() as appender:
        was_paused = providers.resume(appender.tx, appender.profile)
    state = "is delivering again" if was_paused else "is not paused"
    say(f"The profile {appender.profile} {state}.")
