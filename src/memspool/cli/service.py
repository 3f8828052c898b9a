"""Commands that have systemd or launchd start the local stack, so that a reboot strands no work."""

import hashlib
import os
import plistlib
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import typer

from memspool.cli.options import HomeOption
from memspool.cli.terminal import say
from memspool.config.editing import write_atomically
from memspool.config.profile import Profile, resolve_home
from memspool.config.stack import StackFiles
from memspool.errors import MemspoolError, SettingsError
from memspool.ingest import launcher
from memspool.ingest.runtime import Runtime

app = typer.Typer(help="Start the local stack after a reboot.", no_args_is_help=True)

_MANAGER_SECONDS = 60
_UNIT = """\
# Written by `memspool service install`, and removed by `memspool service uninstall`.
[Unit]
Description=Memspool, which delivers an agent's memory

[Service]
ExecStart={command}
Environment={variables}
Restart=on-failure
RestartSec=10
# The supervisor stops its worker and its Redis itself, in that order.
KillMode=mixed

[Install]
WantedBy=default.target
"""


class Systemd:
    """A home's service as a unit of the user's systemd."""

    program = "systemctl"
    advice = "It starts when you log in. To start it at boot, run `loginctl enable-linger`."

    def __init__(self, home: Path) -> None:
        name = f"memspool-{_digest(home)}.service"
        folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        self.file = folder / "systemd" / "user" / name
        self.start = [["--user", "daemon-reload"], ["--user", "enable", "--now", name]]
        self.stop = ["--user", "disable", "--now", name]

    def definition(self, command: list[str], variables: dict[str, str]) -> bytes:
        # systemd refuses some characters in a program's path, but none in an argument.
        words = (_quoted(word).replace("$", "$$") for word in ("/usr/bin/env", *command))
        if "=" in command[0]:
            raise SettingsError(f"systemd cannot start {command[0]}, as its path has a = in it")
        assignments = (_quoted(f"{name}={value}") for name, value in variables.items())
        return os.fsencode(_UNIT.format(command=" ".join(words), variables=" ".join(assignments)))


class Launchd:
    """A home's service as an agent of macOS's launchd."""

    program = "launchctl"
    advice = "It starts when you log in."

    def __init__(self, home: Path) -> None:
        self._label, self._log = f"memspool.{_digest(home)}", StackFiles(home).log
        self.file = Path.home() / "Library" / "LaunchAgents" / f"{self._label}.plist"
        self.start = [["bootstrap", f"gui/{os.getuid()}", str(self.file)]]
        self.stop = ["bootout", f"gui/{os.getuid()}/{self._label}"]

    def definition(self, command: list[str], variables: dict[str, str]) -> bytes:
        return plistlib.dumps(
            {
                "Label": self._label,
                "ProgramArguments": command,
                "EnvironmentVariables": variables,
                "RunAtLoad": True,
                "KeepAlive": {"SuccessfulExit": False},
                "StandardErrorPath": str(self._log),
                "Umask": 0o077,
            }
        )


Service = Systemd | Launchd


@app.command()
def install(home: HomeOption = None) -> None:
    """Start the local stack now and at each login, with systemd or launchd."""
    profile = Profile.load(home)
    if not profile.home.is_dir():
        raise SettingsError(f"there is no home at {profile.home}; check --home")
    if profile.in_fleet:
        raise SettingsError("this home is served by a fleet; run `memspool worker` as a service")
    service = _service_for(profile.home)
    command = [sys.executable, "-P", "-m", "memspool", "up", "--home", str(profile.home)]
    variables = {"PATH": os.environ.get("PATH", os.defpath)}  # for Redis and providers' programs
    if "PYTHONPATH" in os.environ:
        variables["PYTHONPATH"] = os.environ["PYTHONPATH"]
    if not all(text.isprintable() for text in (*command, *variables.values())):
        raise SettingsError("a service cannot use a path that has a control character in it")
    definition = service.definition(command, variables)
    with closing(Runtime(profile.home)):  # wrong settings fail here, and not at the next boot
        pass
    if service.file.exists():
        _stop(service)
    write_atomically(service.file, definition, mode=0o644)
    say(f"Wrote {service.file}.")
    for arguments in service.start:
        if arguments is service.start[-1]:
            launcher.stop(profile.home)  # the service's stack takes its place
        if failure := _run(service, arguments):
            raise MemspoolError(f"{failure}; in a login session of this user, install it again")
    say(f"The service is running. {service.advice}")
    if names := _shell_only_settings(profile):
        note = f"It does not see {', '.join(names)} from this shell. Put what it needs in"
        say(f"{note} {profile.home / '.env'}.", "yellow")


@app.command()
def uninstall(home: HomeOption = None) -> None:
    """Stop this home's service and remove it. Pending work stays in the journal."""
    service = _service_for(resolve_home(home))
    if not service.file.exists():
        say("No service is installed for this home.")
        return
    _stop(service)
    service.file.unlink()
    say(f"Removed {service.file}.")


def _service_for(home: Path) -> Service:
    service = Launchd(home) if sys.platform == "darwin" else Systemd(home)
    if not shutil.which(service.program):
        raise MemspoolError(
            f"this system has no {service.program}; have its own service manager run `memspool up`"
        )
    return service


def _stop(service: Service) -> None:
    if failure := _run(service, service.stop):  # as when it was never started
        say(f"{failure}.", "yellow")


def _run(service: Service, arguments: list[str]) -> str | None:
    """Run the service manager's program, and say what went wrong, if anything."""
    command = [service.program, *arguments]
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=_MANAGER_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return f"`{shlex.join(command)}` did not answer within {_MANAGER_SECONDS} s"
    return f"`{shlex.join(command)}` failed ({done.stderr.strip()})" if done.returncode else None


def _shell_only_settings(profile: Profile) -> list[str]:
    """Name the variables of Memspool and the provider that are set here, but not in `.env`."""
    prefixes = ("MEMSPOOL_", f"{profile.settings.provider.upper()}_")
    return sorted(n for n in os.environ.keys() - profile.files.env.keys() if n.startswith(prefixes))


def _digest(home: Path) -> str:
    return hashlib.sha256(os.fsencode(home)).hexdigest()[:8]


def _quoted(text: str) -> str:
    """Quote a word for a unit file, where `%` would start a specifier."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
