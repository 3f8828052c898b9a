"""RetainDB: its cloud, or a server of your own."""

from memspool.config.profile import Profile
from memspool.providers.contract import About, Adapter, BuiltIn, Guarantee
from memspool.providers.retaindb import setup
from memspool.providers.retaindb.settings import PREFIX, load_settings
from memspool.providers.retaindb.tools import TOOLS


class RetainDB(BuiltIn):
    """Describes RetainDB and reads its settings."""

    name = "retaindb"
    setup = setup
    about = About(
        storage="RetainDB's cloud, or your server",
        cost="A RetainDB plan, or your model's calls",
        needs="A key",
    )
    # The server saves a key only once the write is over, so a resend has to wait for that.
    guarantee = Guarantee.READ_BACK
    cannot_forget = None
    cannot_isolate = None
    rereads_turns = False
    tools = TOOLS
    system_prompt = (
        "Long-term memory is kept in RetainDB, which draws facts from each turn by itself. "
        "Before saying that you do not know something, try retaindb_search, or retaindb_profile "
        "for what is known of the user. Keep a fact on purpose with retaindb_remember, and drop a "
        "wrong one with retaindb_forget. Its file tools reach a store that other agents share."
    )

    def __init__(self, profile: Profile) -> None:
        self.settings = load_settings(profile.files)
        self.secrets = [self.settings.api_key] if self.settings.api_key else []
        self._profile = profile

    def store(self) -> tuple[str, str]:
        place = f"the project {self.settings.project} at {self.settings.base_url}"
        return place, f"{PREFIX}PROJECT in .env"

    def connect(self) -> Adapter:
        from memspool.providers.retaindb.adapter import RetainDBAdapter

        return RetainDBAdapter(self.settings, self._profile)


load = RetainDB
