"""What a provider tells `memspool providers` and `memspool setup`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

Answers = Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class About:
    """A few words for each column of the comparison."""

    storage: str
    cost: str
    needs: str


@dataclass(frozen=True, kw_only=True)
class Question:
    key: str
    """Its name in `memspool setup --set KEY=VALUE`."""
    prompt: str
    default: str | None = field(default=None, repr=False)
    """The present value, if there is one. That of a secret is never shown."""
    choices: Sequence[str] = ()
    secret: bool = False
    required: bool = False
    when: Callable[[Answers], bool] = lambda _: True
    """Whether to ask it, given the earlier answers."""


def yes_or_no(key: str, prompt: str, present: bool) -> Question:
    """Its answer is `true` or `false`."""
    return Question(key=key, prompt=prompt, default=str(present).lower(), choices=("true", "false"))
