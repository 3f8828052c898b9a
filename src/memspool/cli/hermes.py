"""Commands that put Memspool into Hermes and take it out."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from memspool.cli.options import HermesOption, SilentHomeOption
from memspool.cli.terminal import complain, say, shown_progress
from memspool.config.installation import Environment
from memspool.config.profile import resolve_home
from memspool.errors import MemspoolError
from memspool.hermes import install as installer
from memspool.hermes import interpreter, ownership, shim_files
from memspool.hermes.profiles import home_in_use, profiles_beside

app = typer.Typer(help="Put Memspool into Hermes, or take it out.", no_args_is_help=True)

AllOption = Annotated[
    bool, typer.Option("--all-profiles", "--all", help="Do this for every Hermes profile.")
]


@app.command()
def install(
    home: SilentHomeOption = None,
    all_profiles: AllOption = False,
    hermes: HermesOption = None,
) -> None:
    """Put Memspool in front of Hermes's provider, with the same settings, tools and memories."""
    chosen = _chosen(home)
    verdict = interpreter.check(hermes)
    _for_each(chosen, all_profiles, partial(_install, environment=verdict.environment))
    if verdict.note:
        say(verdict.note, "yellow")
    if not all_profiles and (others := len(profiles_beside(chosen)) - 1):
        say(f"Other profiles: {others}. To cover them too, add --all-profiles.")


@app.command()
def uninstall(
    home: SilentHomeOption = None,
    all_profiles: AllOption = False,
    timeout: Annotated[
        float, typer.Option(min=0, metavar="S", help="Seconds to wait for pending work.")
    ] = 60,
    force: Annotated[bool, typer.Option("--force", help="Uninstall even if work is left.")] = False,
) -> None:
    """Deliver what is pending, then give Hermes its provider back."""
    action = partial(installer.uninstall, timeout=timeout, force=force)
    _for_each(_chosen(home), all_profiles, action)


def _install(home: Path, environment: Environment | None) -> list[str]:
    with shown_progress() as progress:
        lines = installer.install(home, progress)
    shim_files.note_python(home, environment)
    return lines


def _chosen(home: Path | None) -> Path:
    return resolve_home(home) if home else home_in_use()


def _for_each(home: Path, all_profiles: bool, action: Callable[[Path], list[str]]) -> None:
    """Run `action` on each chosen profile. One failure does not stop the others."""
    failed = False
    for each in profiles_beside(home) if all_profiles else [home]:
        try:
            say("\n".join(action(each)))
        except MemspoolError as error:
            complain(str(error))
            failed = True
        finally:
            ownership.hand_over(each)
    if failed:
        raise typer.Exit(1)
