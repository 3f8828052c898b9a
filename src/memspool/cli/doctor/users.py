"""Whether the provider keeps one user's memories from another."""

from collections.abc import Iterator

from memspool.cli.doctor.context import DoctorContext
from memspool.cli.doctor.findings import Finding, ok, skipped, warning
from memspool.client.status import cause_and_remedy
from memspool.hermes import install
from memspool.journal.queue import job_search

_SETTING = "memory.memspool.isolate_users"


def check(context: DoctorContext) -> Iterator[Finding]:
    """Sharing is a warning only where it was not asked for, and more than one user is known."""
    profile, provider = context.profile, context.provider
    if profile is None or provider is None:
        wrong = context.settings_are_wrong
        yield skipped("the settings are wrong") if wrong else ok("Memory is turned off.")
        return
    name, isolate = provider.name, profile.settings.isolate_users
    if provider.cannot_isolate is not None:
        message, cure = cause_and_remedy(
            f"all users share their memories at {provider.name}, as {provider.cannot_isolate}",
            "To keep them apart, give each user a profile, or choose another provider.",
        )
        unwanted = isolate or (isolate is None and _has_several_users(context))
    elif provider.shared_by_default and isolate is False:
        message = f"With isolate_users: false, all users share their new facts at {name}."
        cure, unwanted = f"To keep them apart, set {_SETTING} to true.", False
    elif provider.shared_by_default and isolate is None and install.is_chosen(context.home):
        message = f"The users of a Hermes gateway share one {name} store, as in stock Hermes."
        cure = f"To keep their new memories apart, set {_SETTING} to true."
        unwanted = _has_several_users(context)
    else:
        yield ok(f"Each named user has memories of their own at {name}.")
        return
    yield warning(message, cure) if unwanted else ok(f"{message} {cure}")


def _has_several_users(context: DoctorContext) -> bool:
    if context.profile is None or context.database is None:
        return False
    with context.database.read() as tx:
        return job_search.has_several_users(tx, context.profile.name)
