"""What Memspool's own providers share. Each package has a `setup.py`, and may have a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from memspool.config.profile import Profile
from memspool.config.sources import HomeFiles
from memspool.providers.contract import Provider
from memspool.providers.setup import Answers, Question


class Setup(Protocol):
    def questions(self, files: HomeFiles) -> list[Question]: ...

    def save(self, files: HomeFiles, answers: Answers) -> list[Path]: ...


class BuiltIn(Provider):
    setup: Setup
    file: str | None = None
    """The name of its settings file in the home."""

    @classmethod
    def settings_files(cls, profile: Profile) -> Sequence[Path]:
        return [profile.home / cls.file] if cls.file else []

    @classmethod
    def questions(cls, profile: Profile) -> Sequence[Question]:
        return cls.setup.questions(profile.files)

    @classmethod
    def save(cls, profile: Profile, answers: Answers) -> Sequence[Path]:
        return cls.setup.save(profile.files, answers)
