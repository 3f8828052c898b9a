"""ByteRover, through its command `brv`."""

from pathlib import Path

from memspool.config.profile import Profile
from memspool.providers.byterover import setup
from memspool.providers.byterover.settings import load_settings
from memspool.providers.byterover.tools import TOOLS
from memspool.providers.contract import About, Adapter, BuiltIn, Guarantee


class ByteRover(BuiltIn):
    """Describes ByteRover and reads its settings."""

    name = "byterover"
    setup = setup
    about = About(
        storage="Markdown notes on this machine",
        cost="Its model's calls",
        needs="The brv command, connected to a model",
    )
    guarantee = Guarantee.READ_BACK
    tools = TOOLS
    local = True
    one_stream = True
    batch_turns = 50
    cannot_forget = (
        "brv has no way to delete what it was sent; edit its notes, which are in "
        "byterover/.brv/context-tree under the home or, for a user who is kept apart, in the "
        "folder that `memspool tool brv_status --user ID` names"
    )
    cannot_isolate = None
    shared_by_default = True
    system_prompt = (
        "Long-term memory is kept by ByteRover as a tree of notes. "
        "Ask it with brv_query before saying that you do not know something from an earlier "
        "conversation. Hand it a decision, preference or lesson that should last with brv_curate. "
        "brv_status tells whether it is working."
    )

    def __init__(self, profile: Profile) -> None:
        self._files = profile.files
        self.captures = load_settings(profile.files).auto_extract
        if "batch_turns" in profile.settings.model_fields_set:
            self.batch_turns = profile.settings.batch_turns

    def store(self) -> tuple[Path, str]:
        return self._files.home / "byterover", "byterover directory, which is no link to this one"

    def connect(self) -> Adapter:
        from memspool.providers.byterover.adapter import ByteRoverAdapter

        return ByteRoverAdapter(self._files)


load = ByteRover
