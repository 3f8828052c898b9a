"""Holographic: facts in a local SQLite file, which stock Hermes can open too."""

from pathlib import Path

from memspool.config.profile import Profile
from memspool.providers.contract import About, Adapter, BuiltIn, Guarantee
from memspool.providers.holographic import setup
from memspool.providers.holographic.settings import load_settings
from memspool.providers.holographic.tools import TOOLS


class Holographic(BuiltIn):
    """Describes Holographic and reads its settings."""

    name = "holographic"
    setup = setup
    about = About(storage="A SQLite file in the home", cost="Free", needs="Nothing")
    guarantee = Guarantee.IDEMPOTENT
    tools = TOOLS
    local = True
    batch_turns = 100
    lists = True
    cannot_forget = None
    cannot_isolate = None
    shared_by_default = True
    system_prompt = (
        "Long-term memory is a local store of facts. Save what the user will expect you to know "
        "next time with fact_store, one short fact a call, and consult it (search for a topic, "
        "probe for a name) before saying that you do not know something about them. "
        "When a fact from it proves right or wrong, tell fact_feedback."
    )

    def __init__(self, profile: Profile) -> None:
        self.settings = load_settings(profile.files)
        self.rereads_turns = self.settings.auto_extract
        self._path = self.settings.path(profile.home)

    def store(self) -> tuple[Path, str]:
        return self._path, "plugins.hermes-memory-store.db_path in config.yaml"

    def connect(self) -> Adapter:
        from memspool.providers.holographic.adapter import HolographicAdapter

        return HolographicAdapter(self._path, self.settings)


load = Holographic
