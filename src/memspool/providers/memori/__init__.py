"""Memori's cloud."""

from memspool.config.profile import Profile
from memspool.providers.contract import About, Adapter, BuiltIn, Guarantee
from memspool.providers.memori import setup
from memspool.providers.memori.settings import FILE, USUAL_PROJECT, load_settings
from memspool.providers.memori.tools import TOOLS


class Memori(BuiltIn):
    name = "memori"
    setup = setup
    file = FILE
    about = About(
        storage="Memori's cloud",
        cost="A monthly quota of memories",
        needs="An API key, and the extra memori",
    )
    guarantee = Guarantee.AT_LEAST_ONCE
    cannot_forget = "Memori's agent API has no route that deletes"
    cannot_isolate = None
    shared_by_default = True
    rereads_turns = False
    tools = TOOLS
    system_prompt = (
        "Long-term memory is kept in Memori, which learns from each turn and its tool calls by "
        "itself. Ask memori_recall for a particular fact or decision, memori_recall_summary for an "
        "overview, and memori_compaction to pick up work whose details have left your context. "
        "What they return may be out of date, and the user's present word outranks it. Call "
        "memori_signup and memori_feedback only with the user's consent; memori_quota shows usage."
    )

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self.settings = load_settings(profile.files)
        self.secrets = [self.settings.api_key] if self.settings.api_key else []
        self.recalls = self.settings.auto_recall

    def store(self) -> tuple[str, str]:
        """Name the project, by which alone summaries and briefs are asked for."""
        host = (self.settings.api_url_base or "Memori's cloud").rstrip("/")
        project = self.settings.project_id or USUAL_PROJECT
        return f"the project {project} at {host}", f"projectId in {FILE}"

    def connect(self) -> Adapter:
        from memspool.providers.memori.adapter import MemoriAdapter

        return MemoriAdapter(self.settings, self._profile)


load = Memori
