"""The options that choose jobs, which `list`, `retry` and `discard` share."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from memspool.errors import InvalidInput
from memspool.events import Kind
from memspool.ingest import arguments
from memspool.journal.queue.deliveries import State
from memspool.journal.queue.job_search import Filter
from memspool.text.quantities import seconds_in

_KINDS = [kind.value for kind in Kind if kind is not Kind.RECALL]


def _read(
    state: Annotated[
        list[State] | None, typer.Option(case_sensitive=False, help="May be repeated.")
    ] = None,
    kind: Annotated[
        list[str] | None,
        typer.Option("--kind", metavar="KIND", help=f"{', '.join(_KINDS)}. May be repeated."),
    ] = None,
    provider: Annotated[str | None, typer.Option(metavar="NAME", help="For this provider.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Of this session.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Of this user.")] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Accepted longer ago than 30m, 12h, 7d...")
    ] = None,
    newer_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Accepted within that time.")
    ] = None,
    error: Annotated[
        str | None, typer.Option(metavar="TEXT", help="With this in the last error.")
    ] = None,
) -> Filter:
    return Filter(
        states=tuple(state or ()),
        kinds=tuple(
            arguments.choice(each.removeprefix("memspool."), "--kind", _KINDS)
            for each in kind or ()
        ),
        provider=_text(provider and provider.lower(), "--provider"),
        session=_text(session, "--session"),
        user=_text(user, "--user"),
        older_than=None if older_than is None else seconds_in(older_than, "--older-than"),
        newer_than=None if newer_than is None else seconds_in(newer_than, "--newer-than"),
        error=_text(error, "--error"),
    )


def _text(value: str | None, option: str) -> str | None:
    if value == "":  # an unset shell variable must not choose every job
        raise InvalidInput(f"{option} is empty")
    return value and arguments.name(value, option)


def filtered(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command those options. It gets them as its first argument, a `Filter`."""
    options = inspect.signature(_read).parameters
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def with_filter(**given: Any) -> None:
        command(_read(**{name: given.pop(name) for name in options}), **given)

    parameters = [*options.values(), *own]
    with_filter.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_filter.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_filter
