"""Renews the copies of a provider's memories, one at a time and apart from the deliveries."""

import hashlib
import logging

from memspool.config.profile import Profile
from memspool.errors import MemspoolError, describe
from memspool.events import decode_origin
from memspool.journal import Transaction
from memspool.journal.queue import providers
from memspool.journal.queue.providers import Breaker
from memspool.journal.records import audiences, copies, erasures
from memspool.journal.records.copies import Claim, Copied, Pace
from memspool.journal.search import recall_state
from memspool.providers.contract import Memory, Provider
from memspool.tasks.context import ProfileContext
from memspool.text.safe import storable
from memspool.text.terms import terms

log = logging.getLogger(__name__)

_MOST_MEMORIES = 1000
_MOST_CHARS = 400_000
_LONGEST_MEMORY = 20_000


class Lister:
    """Lists one profile's provider for each audience whose copy is due."""

    def __init__(self, context: ProfileContext) -> None:
        self._context = context
        self._checked: Profile | None = None

    def tick(self) -> None:
        """Renew every copy that is due."""
        while self._renew_one():
            pass

    def _renew_one(self) -> bool:
        context, profile = self._context, self._context.profile
        name = profile.settings.provider
        if not (context.listens and (provider := context.usable_provider(name))):
            return False
        with context.database.read() as tx:
            due = provider.lists and copies.next_due(tx, context.name, name)
            due = due if due and self._may_list(tx, name) else None
        if not (due or profile is not self._checked) or not context.serves(name):
            return False
        with context.database.write(lock="records", durable=False) as tx:
            if profile is not self._checked:
                copies.drop_other_stores(tx, context.name, name, _store_of(provider))
            claim = copies.claim(tx, due) if due and self._may_list(tx, name) else None
        self._checked = profile
        if claim:
            self._list(name, provider, claim)
        return claim is not None

    def _may_list(self, tx: Transaction, name: str) -> bool:
        """Refuse while the provider is down, or holds text that it has been told to erase."""
        profile = self._context.name
        erasing = any(each.provider == name for each in erasures.unfinished(tx, profile))
        return not erasing and providers.health(tx, profile, name).breaker is Breaker.CLOSED

    def _list(self, name: str, provider: Provider, claim: Claim) -> None:
        context, pace = self._context, Pace.of(local=provider.local)
        database = context.database
        try:
            origin = decode_origin(claim.origin)
            with database.read() as tx:
                epoch = recall_state.epoch(tx, context.name, name, origin.user)
            with context.adapter(name) as adapter:
                asker = audiences.at_provider(database, context.name, name, origin)
                kept, complete = _bounded(adapter.list_memories(asker, _MOST_MEMORIES))
        except Exception as error:  # noqa: BLE001 - the worker's outer edge
            cause = "" if isinstance(error, MemspoolError) else f"the {name} adapter failed: "
            problem = f"the provider's memories could not be listed: {cause}{describe(error)}"
            log.warning("Keeping copy %d as it is, as %s", claim.id, problem)
            with database.write(lock="records", durable=False) as tx:
                copies.fail(tx, claim, problem)
            return
        with database.write(lock="records", durable=False) as tx:
            if recall_state.epoch(tx, context.name, name, origin.user) == epoch:
                copies.save(tx, claim, kept, _store_of(provider), pace, complete)
            else:
                copies.repeat(tx, claim, pace)


def as_copied(memory: Memory) -> Copied:
    """Convert a memory to its stored form."""
    text = storable(memory.text.strip()[:_LONGEST_MEMORY])
    ref = memory.ref and storable(memory.ref)
    return Copied(0, ref, text, " ".join(terms(text)), memory.standing, memory.updated_at)


def _bounded(listed: list[Memory]) -> tuple[list[Copied], bool]:
    """Keep the standing and the newest memories that fit. Say whether that is all there are."""
    kept: list[Copied] = []
    room = _MOST_CHARS
    ordered = sorted(listed, key=lambda memory: (not memory.standing, -(memory.updated_at or 0)))
    for memory in map(as_copied, ordered[:_MOST_MEMORIES]):
        if (room := room - len(memory.text)) < 0:
            return kept, False
        if memory.text:
            kept.append(memory)
    return kept, len(listed) < _MOST_MEMORIES


def _store_of(provider: Provider) -> str:
    """Return a digest of where the memories are, as that may name a user."""
    place = (provider.store() or ("",))[0]
    return hashlib.blake2b(str(place).encode(), digest_size=16).hexdigest()
