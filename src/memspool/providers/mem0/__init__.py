"""Mem0's self-hosted server."""

from pathlib import Path

from memspool.config.profile import Profile
from memspool.providers.contract import Adapter, Guarantee, Provider
from memspool.providers.mem0.settings import PART_CHARS, load_settings
from memspool.providers.mem0.tools import TOOLS
from memspool.providers.outcomes import Misconfigured
from memspool.providers.setup import About


class Mem0(Provider):
    name = "mem0"
    about = About(storage="Your own Mem0 server", cost="Its model's calls", needs="The server")
    guarantee = Guarantee.READ_BACK
    tools = TOOLS
    batch_chars = PART_CHARS
    system_prompt = (
        "Long-term memory is kept in Mem0, which draws facts from each turn by itself. "
        "Look things up with mem0_search before saying that you do not know them. "
        "Use mem0_add for a fact that must be kept word for word, and mem0_update or mem0_delete, "
        "with an id from a search, when one turns out to be wrong."
    )

    def __init__(self, profile: Profile) -> None:
        self.settings = load_settings(profile.files)
        self.secrets = [self.settings.api_key] if self.settings.api_key else []
        self.batch_turns = profile.settings.batch_turns

    @classmethod
    def settings_files(cls, profile: Profile) -> list[Path]:
        return [profile.home / "mem0.json"]

    def connect(self) -> Adapter:
        from memspool.providers.mem0.adapter import Mem0Adapter
        from memspool.providers.mem0.server import Server

        if self.settings.mode == "oss" or not self.settings.host:
            raise Misconfigured(
                "Memspool supports only Mem0's self-hosted server; set host in mem0.json "
                "or MEM0_HOST, and do not set mode to oss"
            )
        return Mem0Adapter(Server(self.settings.host, self.settings.api_key), self.settings)


load = Mem0
