"""Reports how far a profile is indexed, and waits until it is."""

import time

from memspool.config.profile import Profile
from memspool.errors import MemspoolError
from memspool.ingest.runtime import Runtime
from memspool.journal import Transaction
from memspool.journal.queue import workers
from memspool.journal.search import index_state, passages, vectors
from memspool.recall.meaning.choice import why_no_model
from memspool.results import IndexStatus


def report(tx: Transaction, profile: Profile) -> IndexStatus:
    """Describe the index. The workers' word counts, as a fleet's agents have other settings."""
    name, state = profile.name, index_state.get(tx, profile.name)
    model, words_only = state.model, state.words_only
    if not state.is_live(workers.alive(tx, name)):
        turned_off = None if profile.in_fleet else why_no_model(profile)
        model, words_only = None if turned_off else model, turned_off or "no worker is running"
    return {
        "model": model,
        "multilingual": state.multilingual if not words_only else None,
        "passages": vectors.count_leads(tx, name),
        "embedded": vectors.Vectors(name, state.key).total(tx) if model and state.key else 0,
        "outdated": passages.count_outdated(tx, name),
        "words_only": words_only,
    }


def describe(index: IndexStatus) -> str:
    """Say in one line how recall searches, and what is left to index."""
    outdated = f"; {index['outdated']} older excerpts await reindexing" * bool(index["outdated"])
    if index["words_only"]:
        return f"by words alone, as {index['words_only']}{outdated}"
    language = "" if index["multilingual"] else ", English only"
    progress = f"{index['embedded']} of {index['passages']} excerpts embedded"
    return f"by words and meaning ({index['model']}{language}); {progress}{outdated}"


def wait_for_model(runtime: Runtime, seconds: float) -> index_state.IndexState:
    """Give a worker that is starting the time to load its model, and return its state."""
    profile = runtime.profile

    def has_settled(tx: Transaction) -> bool:
        state = index_state.get(tx, profile.name)
        return state.is_live(workers.alive(tx, profile.name)) and not (
            state.busy and state.words_only
        )

    if not why_no_model(profile) and runtime.find_worker():
        runtime.wait_for(has_settled, seconds)
    with runtime.database.read() as tx:
        return index_state.get(tx, profile.name)


def wait_until_indexed(runtime: Runtime, deadline: float, start: bool | None) -> bool:
    """Wait until a worker has indexed all there is. Raise if its model cannot be used."""
    name = runtime.profile.name
    runtime.catch_up(index=True)
    with runtime.database.write(lock="records") as tx:
        request = index_state.request(tx, name)

    def answered(tx: Transaction) -> index_state.IndexState | None:
        state = index_state.get(tx, name)
        return state if state.answered >= request else None

    while True:
        runtime.find_worker(start=start)
        if state := runtime.wait_for(answered, min(deadline - time.monotonic(), 1)):
            if state.failed:
                raise MemspoolError(f"nothing can be embedded, as {state.words_only}")
            return True
        if time.monotonic() >= deadline:
            return False
