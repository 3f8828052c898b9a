"""Whether Hermes really loads Memspool. When it cannot, it runs without memory and says little."""

from collections.abc import Iterator

from memspool.cli.doctor.context import DoctorContext
from memspool.cli.doctor.findings import Finding, command, ok, problem, skipped, warning
from memspool.config.profile import hermes_name
from memspool.errors import SettingsError
from memspool.hermes import install, interpreter


def check(context: DoctorContext) -> Iterator[Finding]:
    """Of every profile, as a clone is made by Hermes and nobody thinks of it."""
    # A fleet's workers are given the homes, and have no use for Hermes or its plugin.
    if context.in_a_fleet and not interpreter.find(context.hermes):
        yield skipped("no `hermes` is on PATH")
        return
    using = []
    for home in install.profiles_beside(context.home):
        name = hermes_name(home) or "default"
        try:
            if not install.is_chosen(home):
                continue
            using.append(name)
            if fault := install.plugin_fault(home):
                cure = f"Run {command('memspool', 'hermes', 'install', '--home', home)}."
                yield problem(f"The profile {name} is set to use Memspool, but {fault}.", cure)
        except SettingsError as error:
            yield warning(f"The profile {name} cannot be checked: {error}.", "Mend that file.")
    if not using:
        yield ok("No profile is set to use Memspool; `memspool hermes install` does that.")
        return
    try:
        note = interpreter.check(context.hermes)
    except interpreter.CannotImport as error:
        yield problem(f"{error.cause}.", f"Run `{error.command}`.")
    else:
        imported = ok(f"Hermes can import Memspool. Set to use it: {', '.join(using)}.")
        yield Finding("skipped", note) if note else imported
