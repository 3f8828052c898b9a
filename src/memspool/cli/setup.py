"""Commands that compare the providers, and that set one up by asking its questions."""

import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from memspool.cli.options import HomeOption, JsonOption
from memspool.cli.questions import answers_to, ask, parse_settings
from memspool.cli.terminal import console, fail, plain, say, say_json
from memspool.client.tool_calls import once_started, read
from memspool.config.editing import restored_on_error
from memspool.config.profile import Profile, load_profile, resolve_home, state_dir
from memspool.config.record import Record
from memspool.config.settings import provider_names
from memspool.config.sources import HomeFiles
from memspool.errors import MemspoolError, SettingsError, describe
from memspool.events import CHECK, Origin
from memspool.history.switch import activate, active_in, hand_over
from memspool.ingest import launcher
from memspool.ingest.runtime import Runtime
from memspool.providers.contract import Question
from memspool.providers.outcomes import ProviderError, Starting
from memspool.providers.registry import confirm_settings, provider_class, record_settings

_ORIGIN = Origin(session_id="memspool-setup")
_COLUMNS = ("storage", "cost", "needs", "tools", "guarantee")


def providers(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Compare the providers. The active one has a star."""
    active = active_in(resolve_home(home))
    rows = [{**_describe(name), "active": name == active} for name in provider_names()]
    if as_json:
        say_json(rows)
        return
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(plain(row["name"] + " *" * row["active"], "bold"))
        for column in ("error",) if "error" in row else _COLUMNS:
            value = ", ".join(row[column]) if column == "tools" else row[column]
            table.add_row(plain(f"  {column.capitalize()}"), plain(value))
    console.print(table, soft_wrap=False)


def setup(
    provider: Annotated[
        str | None, typer.Argument(help="A name that `memspool providers` lists.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Answer a question; KEY=- reads the value from standard input. May be repeated.",
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Ask nothing.")] = False,
    check: Annotated[bool, typer.Option(help="Check the connection, or skip that.")] = True,
    timeout: Annotated[
        float, typer.Option(min=1, metavar="S", help="Seconds to wait for that check.")
    ] = 120,
    home: HomeOption = None,
) -> None:
    """Choose a provider, write its settings, and check the connection.

    Without a terminal, or with --set or --yes, it asks nothing, and keeps the present values.
    """
    place = resolve_home(home)
    asking = sys.stdin.isatty() and not (yes or settings)
    name = (provider or _choose(place, asking)).strip().lower()
    kind = provider_class(name)
    profile = load_profile(place, provider=name)
    answers = answers_to(kind.questions(profile), parse_settings(settings or []), asking=asking)
    config, former, problem = place / "config.yaml", active_in(place), None
    record = Record(state_dir(place)).path
    activated, had_journal = [], profile.has_journal
    try:
        with restored_on_error([config, place / ".env", *kind.settings_files(profile), record]):
            changed = list(kind.save(profile, answers))
            confirm_settings(profile, name)
            if former is None:  # the settings name none with which a worker would go on
                activated = activate(place, name)
            provider_now = kind(load_profile(place, provider=name))
            if check:
                provider_now.connect().close()  # this finds a missing key, or a URL that is none
                problem = _connection_problem(place, name, timeout)
            if problem and former in (name, None):
                raise SettingsError(f"{name} cannot be used: {problem}")
            if not problem and former not in (name, None):
                activated = activate(place, name)
            if not problem:
                record_settings(place)
    except MemspoolError as error:
        fail(f"{error}. Nothing was changed")
    for path in dict.fromkeys([*changed, *activated]):
        say(f"Wrote {path}.")
    if problem:
        fail(f"{name} cannot be used: {problem}. Its settings are saved, but it is not active")
    say(f"{name} is the provider{', and it answers' if check else ''}.", "green")
    if activated and had_journal:
        for note in hand_over(place, activated):
            say(note, "yellow")
        say(f"To give it your earlier history, run `memspool switch {name} --replay`.")
    if HomeFiles.read(place).hermes_provider != "memspool":
        say("To use it from Hermes, run `memspool hermes install`.")


def _describe(name: str) -> dict[str, Any]:
    try:
        kind = provider_class(name)
    except SettingsError as error:
        return {"name": name, "error": str(error)}
    tools = [tool.name for tool in kind.tools]
    return {"name": name, **vars(kind.about), "tools": tools, "guarantee": kind.guarantee.value}


def _choose(home: Path, asking: bool) -> str:
    active, names = active_in(home), provider_names()
    default = active if active in names else None
    if asking:
        providers(home)
        return ask(
            Question(key="", prompt="Provider", default=default, choices=names, required=True)
        )
    return default or fail(f"name a provider: {', '.join(names)}")


def _connection_problem(home: Path, name: str, timeout: float) -> str | None:
    """Have a worker check the provider, as it will make every call, and return any error."""
    with closing(Runtime(home)) as runtime:
        had_worker = runtime.find_worker(start=False)
        if runtime.profile.in_fleet and not had_worker:
            return _problem_from_here(runtime.profile, name, timeout)
        runtime.find_worker(start=True)
        ask_worker = partial(read, runtime, _ORIGIN, CHECK, provider=name)
        problem: str | None = None
        try:
            problem = once_started(ask_worker, timeout).get("error")
            return problem
        finally:
            # The next try may come with another PATH, which a running stack would not see.
            if not had_worker and (problem or not runtime.profile.settings.autostart):
                launcher.stop(home)


def _problem_from_here(profile: Profile, name: str, timeout: float) -> str | None:
    """Check the provider from this process, for a fleet whose workers have yet to start."""
    provider = provider_class(name)(load_profile(profile.home, provider=name))
    with closing(provider.connect()) as adapter:

        def check(_seconds: float) -> dict[str, Any]:
            try:
                adapter.check(_ORIGIN)
            except ProviderError as error:
                return {"error": describe(error), "starting": isinstance(error, Starting)}
            return {}

        problem: str | None = once_started(check, timeout).get("error")
    return problem
