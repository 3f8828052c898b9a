"""Finds the homes of a Hermes installation's profiles."""

from pathlib import Path

from memspool.config.files import read_text
from memspool.config.profile import hermes_root, resolve_home


def home_in_use() -> Path:
    """Return the home that a plain `hermes` uses, which `hermes profile use` can change."""
    home = resolve_home()
    chosen = read_text(home / "active_profile").strip()
    return next((each for each in profiles_beside(home)[1:] if each.name == chosen), home).resolve()


def profiles_beside(home: Path) -> list[Path]:
    """Return the homes of all of a user's profiles, this one included."""
    root = hermes_root(home)
    named = (path for path in (root / "profiles").glob("[!.]*") if path.is_dir())
    return [root, *sorted(named)]
