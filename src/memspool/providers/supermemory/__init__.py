"""Supermemory, on its API v5: the hosted service, or a server of your own."""

from memspool.config.profile import Profile
from memspool.providers.contract import About, Adapter, BuiltIn, Guarantee
from memspool.providers.supermemory import setup
from memspool.providers.supermemory.settings import FILE, PART_CHARS, load_settings
from memspool.providers.supermemory.tools import TOOLS, with_containers


class Supermemory(BuiltIn):
    name = "supermemory"
    setup = setup
    file = FILE
    about = About(
        storage="Supermemory's cloud, or your server",
        cost="Credits, by tokens and searches",
        needs="An API key",
    )
    guarantee = Guarantee.IDEMPOTENT
    cannot_forget = None
    cannot_isolate = None
    shared_by_default = True
    rereads_turns = False
    tools = TOOLS
    batch_chars = PART_CHARS
    system_prompt = (
        "Long-term memory is kept in Supermemory. Look things up with supermemory_search before "
        "saying that you do not know them, and read supermemory_profile for a picture of the user. "
        "supermemory_store keeps a note, and supermemory_forget drops one that turns out wrong."
    )

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self.settings = settings = load_settings(profile.files)
        self.secrets = [settings.api_key] if settings.api_key else []
        self.captures, self.recalls = settings.auto_capture, settings.auto_recall
        # The other modes also search the passages of every document, which are too many to copy.
        self.lists = settings.search_mode == "memories"
        self.batch_turns = profile.settings.batch_turns
        allowed = list(
            dict.fromkeys([settings.container(profile.name), *settings.custom_containers])
        )
        if settings.enable_custom_container_tags:
            self.tools = with_containers(allowed)
            self.system_prompt = (
                f"{self.system_prompt} Each tool works on the container {allowed[0]}, unless its "
                f"container_tag names another of these: {', '.join(allowed)}. "
                f"{settings.custom_container_instructions}"
            ).strip()

    def store(self) -> tuple[str, str]:
        container = self.settings.container(self._profile.name)
        place = f"the container {container} at {self.settings.base_url.rstrip('/')}"
        return place, f"container_tag in {FILE}"

    def connect(self) -> Adapter:
        from memspool.providers.supermemory.adapter import SupermemoryAdapter

        return SupermemoryAdapter(self.settings, self._profile)


load = Supermemory
