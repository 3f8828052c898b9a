"""`memspool doctor`, which runs every check even if another fails, and changes nothing."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Annotated, Any

import typer

from memspool.cli.doctor import delivery, provider
from memspool.cli.doctor.context import DoctorContext, Finding, problem
from memspool.cli.doctor.home import file_modes, other_profiles, plugin
from memspool.cli.options import HermesOption, HomeOption, JsonOption
from memspool.cli.terminal import say, say_json
from memspool.client.status import cause_and_remedy
from memspool.config.profile import resolve_home
from memspool.errors import MemspoolError, describe
from memspool.text.redact import REDACTED

Check = Callable[[DoctorContext], Iterator[Finding]]

_CHECKS: dict[str, Check] = {
    "settings": delivery.settings,
    "journal": delivery.journal,
    "broker": delivery.broker,
    "workers": delivery.workers,
    "provider": provider.access,
    "queue": delivery.queue,
    "recall": delivery.recall,
    "users": provider.isolation,
    "files": file_modes,
    "profiles": other_profiles,
    "hermes": plugin,
}
_STYLES = {"ok": "green", "skipped": "dim", "warning": "yellow", "problem": "red"}
_LOGIN = re.compile(r"(?<=://)[^\s/]*@")


def doctor(
    home: HomeOption = None,
    hermes: HermesOption = None,
    timeout: Annotated[
        float, typer.Option(min=1, max=86400, metavar="S", help="Seconds to wait for the provider.")
    ] = 30,
    as_json: JsonOption = False,
) -> None:
    """Check the whole installation, and say how to fix it. Exits with 1 if there is a problem."""
    findings = []
    with closing(DoctorContext(resolve_home(home), hermes, timeout)) as context:
        for name, check in _CHECKS.items():
            for finding in _run(check, context):
                shown = {key: _redacted(context, text) for key, text in vars(finding).items()}
                findings.append({"check": name, **shown})
                if not as_json:
                    _show(findings[-1])
    levels = Counter(finding["level"] for finding in findings)
    if as_json:
        say_json({"healthy": not levels["problem"], "findings": findings})
    else:
        say(f"\nProblems: {levels['problem']}. Warnings: {levels['warning']}.", "bold")
    raise typer.Exit(1 if levels["problem"] else 0)


def _run(check: Check, context: DoctorContext) -> Iterator[Finding]:
    try:
        yield from check(context)
    except MemspoolError as error:
        yield problem(*cause_and_remedy(error))
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else describe(error)
        yield problem(f"{cause}.", "Check the owner and mode of that file and its directory.")
    except Exception as error:  # noqa: BLE001 - one failed check must not hide the others
        yield problem(f"This check failed: {describe(error)}.", "Report that as a bug.")


def _redacted(context: DoctorContext, text: str | None) -> str | None:
    if text is None:
        return None
    for secret in context.secrets:
        text = text.replace(secret, REDACTED)
    return _LOGIN.sub("", text)


def _show(finding: dict[str, Any]) -> None:
    level = finding["level"]
    say(f"{level:<8} {finding['check']:<9} {finding['message']}", _STYLES[level])
    if finding["cure"]:
        say(f"{'':<18} {finding['cure']}")
