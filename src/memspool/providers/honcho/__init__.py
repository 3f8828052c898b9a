"""Honcho: its cloud, or a server of your own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from memspool.config.files import as_mapping
from memspool.config.profile import Profile
from memspool.providers.contract import About, Adapter, BuiltIn, Guarantee
from memspool.providers.honcho import setup
from memspool.providers.honcho.settings import Settings, candidates, load_settings
from memspool.providers.honcho.tools import TOOLS
from memspool.providers.tools import Tool

_TURNS_A_REQUEST = 25
_WHOLE_SESSION = 1_000_000
_LEARNS = "Long-term memory is kept in Honcho, which learns about the user from your conversations."


class Honcho(BuiltIn):
    name = "honcho"
    setup = setup
    about = About(
        storage="Honcho's cloud, or your server",
        cost="A Honcho plan, or your model's calls",
        needs="A key, or the server",
    )
    guarantee = Guarantee.READ_BACK
    cannot_forget = None
    cannot_isolate: str | None = None
    rereads_turns = False
    tools: Sequence[Tool[Any]] = TOOLS
    system_prompt = (
        f"{_LEARNS} Before saying that you do not know something about them, look at "
        "honcho_profile or honcho_context, find their own words with honcho_search, or put an open "
        "question to honcho_reasoning. Record a lasting fact or a correction with honcho_conclude."
    )

    def __init__(self, profile: Profile) -> None:
        self.settings = load_settings(profile.files)
        options = self.settings.options
        self.secrets = _secrets(self.settings)
        self.captures = options.enabled and options.save_messages
        self.recalls = options.enabled and options.recall_mode != "tools"
        if not options.enabled or options.recall_mode == "context":
            self.tools = ()
            self.system_prompt = _LEARNS if options.enabled else "Long-term memory is turned off."
        if options.peer_name and options.pin_user_peer:
            self.cannot_isolate = (
                "pinUserPeer makes every user the same peer; set it to false in honcho.json"
            )
        if options.write_frequency == "session":
            self.gather_turns = _WHOLE_SESSION
        elif options.write_frequency.isdigit():
            self.gather_turns = max(int(options.write_frequency), 1)
        self.batch_turns = max(
            profile.settings.batch_turns, min(self.gather_turns, _TURNS_A_REQUEST)
        )
        self.batch_chars = options.message_max_chars

    def store(self) -> tuple[str, str]:
        options = self.settings.options
        return f"the workspace {options.workspace} at {options.url}", "workspace in honcho.json"

    @classmethod
    def settings_files(cls, profile: Profile) -> list[Path]:
        return candidates(profile.files.outer)

    def connect(self) -> Adapter:
        from memspool.providers.honcho.adapter import HonchoAdapter

        return HonchoAdapter(self.settings)


def _secrets(settings: Settings) -> list[str]:
    file = settings.file
    oauth = as_mapping(file.block.get("oauth"), f"{file.path}: hosts.{file.block_name}.oauth")
    keys = (settings.options.api_key, file.top.get("apikey"), oauth.get("refreshtoken"))
    return [str(key) for key in keys if key]


load = Honcho
