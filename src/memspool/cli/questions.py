"""Answers a provider's set-up questions, by prompting or from the values of `--set`."""

import sys
from collections.abc import Mapping, Sequence

import typer

from memspool.cli.terminal import complain, say
from memspool.errors import InvalidInput
from memspool.providers.contract import Question
from memspool.text.safe import printable

_TRUTH = {"yes": "true", "on": "true", "1": "true", "no": "false", "off": "false", "0": "false"}


def parse_settings(settings: Sequence[str]) -> dict[str, str]:
    """Parse the values of `--set`. A value of `-` is read from standard input."""
    given = {}
    for setting in settings:
        key, is_pair, value = setting.partition("=")
        if not is_pair:  # and it may be a key, so it is not quoted
            raise InvalidInput("--set takes KEY=VALUE")
        if value == "-" and not (value := sys.stdin.readline().removeprefix("\ufeff").strip()):
            raise InvalidInput(f"standard input has no line for {key[:30]}")
        given[key.strip().lower().replace("-", "_")] = value.strip()
    return given


def answers_to(
    questions: Sequence[Question], given: Mapping[str, str], *, asking: bool
) -> dict[str, str]:
    """Answer the questions that apply, by prompting or from the `given` settings."""
    keys = dict.fromkeys(question.key for question in questions)
    if unknown := [key for key in given if key not in keys]:
        known = ", ".join(keys) or "none"
        raise InvalidInput(f"there is no setting {unknown[0][:30]!r}; there are: {known}")
    answers: dict[str, str] = {}
    applied = set()
    for question in questions:
        if not question.when(answers):
            continue
        applied.add(question.key)
        removable = question.secret and not question.required
        if given.get(question.key) == "" and question.default and not removable:
            complain(f"{question.key} cannot be empty, and stays as it is")
        if value := ask(question) if asking else _validated(question, given.get(question.key, "")):
            answers[question.key] = value
        elif removable and question.key in given:
            answers[question.key] = ""
    if idle := [key for key in given if key not in applied]:
        chosen = (f"{q.key}={answers[q.key]}" for q in questions if q.choices and q.key in answers)
        raise InvalidInput(f"{idle[0]} does not apply with {', '.join(dict.fromkeys(chosen))}")
    return answers


def ask(question: Question) -> str:
    """Prompt until the answer is valid."""
    choices = f" ({', '.join(question.choices)})" if question.choices else ""
    shown = question.default and ("keep the present one" if question.secret else question.default)
    prompt = printable(question.prompt + choices + (f" [{shown}]" if shown else ""))
    while True:
        typed = typer.prompt(prompt, default="", show_default=False, hide_input=question.secret)
        try:
            return _validated(question, typed.strip())
        except InvalidInput:
            say("Choose one of those." if question.choices else "This one is needed.", "red")


def _validated(question: Question, given: str) -> str:
    """Return the valid answer or the default, or an empty string if there is nothing to write."""
    value = given or question.default or ""
    if not value and question.required:
        how = "-, and give it on standard input" if question.secret else "VALUE"
        raise InvalidInput(f"{question.key} is needed; pass --set {question.key}={how}")
    if given and question.choices:
        wanted = (given.lower(), _TRUTH.get(given.lower()))
        value = next((choice for choice in question.choices if choice.lower() in wanted), "")
        if not value:
            raise InvalidInput(f"{question.key} must be one of: {', '.join(question.choices)}")
    return given if question.secret else value
