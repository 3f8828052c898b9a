"""What `memspool forget` can delete: conclusions, and a session that is one conversation's own."""

from memspool.events import Forget
from memspool.providers.contract import Job
from memspool.providers.honcho import conclusions, tools
from memspool.providers.honcho.names import names_for
from memspool.providers.honcho.server import Server
from memspool.providers.honcho.settings import Options

_MESSAGES_STAY = "Honcho deletes messages only with their whole session; delete that in Honcho"
_CARD_STAYS = "a peer card keeps no history to go back to; replace it with honcho_profile"
_NO_ID = "the write was cut short before Honcho named its conclusion; see honcho_conclude's list"


def erase(server: Server, options: Options, job: Job[Forget]) -> dict[str, str]:
    whole = job.payload.whole_session
    session_gone = whole and _delete_session(server, options, job)
    left = {"": _MESSAGES_STAY} if whole and not session_gone else {}
    for write in job.payload.writes:
        if write.call == "sync_turns":
            if not session_gone:
                left[write.key] = _MESSAGES_STAY
        elif write.tool == tools.PROFILE.name:
            left[write.key] = _CARD_STAYS
        elif write.call in ("mirror", "write_tool"):
            parts = (ids for key, ids in write.steps.items() if key.startswith(write.key))
            sent = (each for ids in parts if isinstance(ids, list) for each in ids)
            for conclusion_id in (*(write.ref or "").split(), *sent):
                conclusions.delete(server, conclusion_id)
            if write.in_doubt:
                left[write.key] = _NO_ID
    return left


def _delete_session(server: Server, options: Options, job: Job[Forget]) -> bool:
    """Under any other strategy, and in a gateway's chat, it holds other conversations too."""
    in_gateway = "gateway_session_key" in (job.origin.labels or {})
    if options.session_strategy != "per-session" or in_gateway:
        return False
    return server.delete(f"sessions/{names_for(options, job.origin).session}") or job.in_doubt
