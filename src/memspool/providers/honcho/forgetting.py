"""Deletes conclusions, and a session that is one conversation's own, for `memspool forget`."""

from memspool.events import Forget, Origin, Sent
from memspool.providers.contract import Job
from memspool.providers.honcho import conclusions, tools
from memspool.providers.honcho.api import Conclusion, Message, Page, Server
from memspool.providers.honcho.names import Place, hashed, place_for
from memspool.providers.honcho.settings import Settings

_MESSAGES_STAY = "Honcho deletes messages only with their whole session; delete that in Honcho"
_CARD_STAYS = "a peer card keeps no history to go back to; replace it with honcho_profile"
_NO_ID = "the write was cut short before Honcho named its conclusion; see honcho_conclude's list"
_NOT_THEIRS = "a tool call named a conclusion about another peer, which is left as it is"


def erase(server: Server, settings: Settings, job: Job[Forget]) -> dict[str, str]:
    """Delete the job's writes. Return, by key, why any remain."""
    place, whole = place_for(settings, job.origin), job.payload.whole_session
    turns = [write for write in job.payload.writes if write.call == "sync_turns"]
    left = {}
    if (whole or (turns and place.isolated)) and _delete_sessions(server, place, job, turns):
        turns = []
    elif whole:
        left[""] = _MESSAGES_STAY
    left |= {write.key: _MESSAGES_STAY for write in turns}
    for write in job.payload.writes:
        if write.tool == tools.PROFILE.name:
            left[write.key] = _CARD_STAYS
        elif write.call in ("mirror", "write_tool"):
            if write.in_doubt:
                left[write.key] = _NO_ID
            if not _delete_conclusions(server, place, job.origin, write):
                left[write.key] = _NOT_THEIRS
    return left


def _delete_conclusions(server: Server, place: Place, origin: Origin, write: Sent) -> bool:
    """Delete a write's conclusions, and tell if all went. A tool's `ref` may be another's id."""
    parts = (ids for key, ids in write.steps.items() if key.startswith(write.key))
    sent = [each for ids in parts if isinstance(ids, list) for each in ids]
    named = (write.ref or "").split()
    found = (conclusions.find(server, each) for each in named if write.call == "write_tool")
    others = {each.id for each in found if each and not _is_theirs(each, place, origin)}
    for conclusion_id in (*named, *sent):
        if conclusion_id not in others:
            conclusions.delete(server, conclusion_id)
    return not others


def _is_theirs(conclusion: Conclusion, place: Place, origin: Origin) -> bool:
    present = (place.user, hashed(place.user, place.user_hash or ""))
    if conclusion.observed_id in present:
        return True
    # The first release named the session, and let a tool write about any peer.
    is_earlier = conclusion.session_id is not None and not origin.isolated
    if is_earlier and conclusion.session_id in (place.session, place.former_session):
        return True
    if conclusion.observed_id == place.former_user:
        return is_earlier
    return conclusions.is_accessible(conclusion, place)


def _delete_sessions(server: Server, place: Place, job: Job[Forget], turns: list[Sent]) -> bool:
    """Delete the conversation's session unless it holds more. Returns False if any of it stays."""
    if not place.single_conversation:
        return False
    whole, keys = job.payload.whole_session, {key for write in turns for key in write.keys}

    def is_forgotten(message: Message) -> bool:
        if message.job_key in keys:
            return True
        if message.conversation:
            return whole and message.conversation == place.conversation
        # It is from Hermes's adapter or the first release, where a hyphen stood for any character.
        is_unambiguous = message.job_key is None or "-" not in job.origin.session_id
        return whole and message.session_id == place.session and is_unambiguous

    def messages(session: str) -> list[tuple[bool, bool]]:
        """For each message: whether it is forgotten, and whether its writer is unknown."""
        found = server.listed(Page[Message], f"sessions/{session}/messages/list", {})
        return [(is_forgotten(message), message.job_key is None) for message in found]

    deleted, stays = job.in_doubt or place.isolated, False
    if all(forgotten for forgotten, _ in messages(place.session)):
        deleted |= server.delete(f"sessions/{place.session}")
    else:
        stays = True
    if place.former_session and not place.isolated:
        earlier = messages(place.former_session)
        if earlier and all(forgotten for forgotten, _ in earlier):
            deleted |= server.delete(f"sessions/{place.former_session}")
        else:
            stays |= any(forgotten or unknown for forgotten, unknown in earlier)
    return deleted and not stays
