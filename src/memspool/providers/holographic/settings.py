"""Holographic's settings, where Hermes has them: `plugins.hermes-memory-store` in config.yaml."""

from pathlib import Path

from pydantic import Field

from memspool.config.files import expand_user
from memspool.config.sources import HomeFiles, Model, parse


class HolographicSettings(Model):
    """The store's file, and how its facts are extracted, trusted and ranked."""

    db_path: str = "memory_store.db"
    auto_extract: bool = False
    default_trust: float = Field(0.5, ge=0, le=1)
    min_trust_threshold: float = Field(0.3, ge=0, le=1)
    hrr_dim: int = Field(1024, ge=1, le=65536)
    hrr_weight: float = Field(0.3, ge=0)
    temporal_decay_half_life: float = Field(0, ge=0)

    def path(self, home: Path) -> Path:
        """Return the path of the shared fact file."""
        setting = f"{home / 'config.yaml'}: plugins.hermes-memory-store.db_path"
        return home / expand_user(self.db_path.replace("$HERMES_HOME", str(home)), setting)


def load_settings(files: HomeFiles) -> HolographicSettings:
    """Read the settings from config.yaml."""
    given = files.provider_settings("holographic", HolographicSettings.model_fields)
    return parse(HolographicSettings, files.section("plugins", "hermes-memory-store"), given)
