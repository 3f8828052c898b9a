"""Hindsight: its cloud, a server of the user's own, or the embedded daemon."""

from collections.abc import Sequence
from pathlib import Path

from memspool.config.profile import Profile
from memspool.providers.contract import About, Adapter, BuiltIn, Guarantee
from memspool.providers.hindsight import setup
from memspool.providers.hindsight.settings import PART_CHARS, config_files, load_settings
from memspool.providers.hindsight.tools import tools_within

_RETAINS = "Each turn is saved to it without your help."
_RECALLS = "What it knows about a message is put before you when that message arrives."
_TOOLS = (
    "Call hindsight_recall to look up facts, hindsight_reflect for a question that takes weighing "
    "many of them, and hindsight_retain for something that must not be forgotten."
)


class Hindsight(BuiltIn):
    """The Hindsight provider, whose `memory_mode` decides on recall and tools."""

    name = "hindsight"
    setup = setup
    about = About(
        storage="Hindsight Cloud, your server, or this machine",
        cost="The cloud's fees, or its model's calls",
        needs="A key, a server, or hindsight-all",
    )
    guarantee = Guarantee.IDEMPOTENT
    cannot_forget = None
    cannot_isolate = None
    shared_by_default = True
    rereads_turns = False
    tools = tools_within(0)
    batch_chars = PART_CHARS

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self.settings = settings = load_settings(profile.files)
        self.secrets = [key for key in (settings.key, settings.llm_key) if key]
        self.local = settings.embedded
        self.captures = settings.auto_retain
        self.recalls = settings.auto_recall and settings.memory_mode != "tools"
        # A reflection cannot be listed, and a server that ignored the tags would list too much.
        self.lists = not (settings.recalls_by_reflecting or settings.recall_tags)
        self.tools = () if settings.memory_mode == "context" else tools_within(settings.seconds)
        self.gather_turns = max(settings.retain_every_n_turns, 1)
        self.batch_turns = max(self.gather_turns, profile.settings.batch_turns)
        said = ((_RETAINS, self.captures), (_RECALLS, self.recalls), (_TOOLS, self.tools))
        self.system_prompt = " ".join(
            ["Long-term memory is kept in Hindsight.", *(text for text, true in said if true)]
        )

    @classmethod
    def settings_files(cls, profile: Profile) -> Sequence[Path]:
        return config_files(profile.files.outer)

    def store(self) -> tuple[str, str]:
        settings = self.settings
        bank = settings.bank_id_template.replace("{profile}", self._profile.name) or settings.bank
        where = f"the daemon {settings.profile}" if settings.embedded else settings.url.rstrip("/")
        setting = "bank_id_template" if settings.bank_id_template else "bank_id"
        return f"the bank {bank} at {where}", f"{setting} in hindsight/config.json"

    def connect(self) -> Adapter:
        from memspool.providers.hindsight.adapter import HindsightAdapter
        from memspool.providers.hindsight.api import Remote
        from memspool.providers.hindsight.embedded import Embedded

        kind = Embedded if self.settings.embedded else Remote
        server = kind(self.settings, self._profile.files)
        return HindsightAdapter(server, self.settings, self._profile.name)


load = Hindsight
