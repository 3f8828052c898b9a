"""Mem0: its hosted platform, a server of your own, or its library."""

from memspool.config.profile import Profile
from memspool.providers.contract import About, Adapter, BuiltIn, Guarantee
from memspool.providers.mem0 import setup
from memspool.providers.mem0.settings import FILE, PART_CHARS, load_library_settings, load_settings
from memspool.providers.mem0.tools import TOOLS
from memspool.providers.network import Network
from memspool.providers.outcomes import Misconfigured


class Mem0(BuiltIn):
    """The Mem0 provider, whose settings choose one of three backends."""

    name = "mem0"
    setup = setup
    file = FILE
    about = About(
        storage="Mem0's cloud, your server, or local",
        cost="A Mem0 plan, or your model's calls",
        needs="A key, the server, or the extra mem0",
    )
    guarantee = Guarantee.READ_BACK
    tools = TOOLS
    batch_chars = PART_CHARS
    lists = True
    cannot_forget = None
    cannot_isolate: str | None = None
    rereads_turns = False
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
        if self.settings.has_one_user:
            self.cannot_isolate = (
                "its settings give everyone the same user id; "
                f"remove user_id from {FILE}, and unset MEM0_USER_ID"
            )
        self._network = Network.of(profile.files)
        self._library = None
        if self.settings.backend == "oss":
            self._library = load_library_settings(profile.files)
            self.local = self._library.local
            self.secrets = [*self.secrets, *self._library.secrets]

    def store(self) -> tuple[str, str]:
        settings = self.settings
        where = self._library.place if self._library else settings.host or settings.platform_url
        return f"the user {settings.user_id} at {where.rstrip('/')}", f"user_id in {FILE}"

    def connect(self) -> Adapter:
        from memspool.providers.mem0.adapter import Mem0Adapter
        from memspool.providers.mem0.library import Library
        from memspool.providers.mem0.platform import Platform
        from memspool.providers.mem0.server import Server

        settings = self.settings
        if self._library:
            return Mem0Adapter(Library(self._library), settings)
        if settings.host:
            return Mem0Adapter(Server(settings.host, settings.api_key, self._network), settings)
        if settings.mode not in ("platform", "cloud"):  # a slip must not send turns abroad
            raise Misconfigured(
                f"Mem0's mode {settings.mode[:40]!r} is neither platform nor oss, and there "
                "is no host; check mem0.json, MEM0_MODE and MEM0_HOST"
            )
        return Mem0Adapter(Platform(settings, self._network), settings)


load = Mem0
