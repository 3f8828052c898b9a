"""Remembers what each session was shown, for hosts that keep earlier recall in their context."""

from memspool.journal.search.searcher import Hit
from memspool.recall.candidates import Candidate

_SESSIONS_KEPT = 1000


def keep_unseen(shown: list[Candidate], seen: set[int]) -> list[Candidate]:
    """Return the candidates whose keys are not in `seen`, and add their keys to it."""
    keys = [
        hash((each.order, each.text) if isinstance(each.item, Hit) else each.text) for each in shown
    ]
    for each, key in zip(shown, keys, strict=True):
        if key in seen:
            each.verdict = "already seen"
    seen.update(keys)
    return [each for each in shown if each.verdict == "shown"]


class Seen:
    """What this process has recalled for its latest sessions. A restart forgets it."""

    def __init__(self) -> None:
        self._by_session: dict[str, set[int]] = {}

    def of(self, session: str) -> set[int]:
        """Return the keys of what a session was shown, for `keep_unseen` to add to."""
        seen = self._by_session[session] = self._by_session.pop(session, set())
        for oldest in list(self._by_session)[:-_SESSIONS_KEPT]:
            self._by_session.pop(oldest, None)
        return seen

    def clear(self, session: str) -> None:
        """Forget what a session was shown, as its agent has dropped that from its context."""
        self._by_session.pop(session, None)
