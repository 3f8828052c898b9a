"""Caches each audience's recent answers from the provider, in Redis or else in a journal table."""

import hashlib
import json
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from typing import Any

from sqlalchemy import bindparam, delete, insert, select

from memspool.config.profile import Profile
from memspool.config.stack import redis_url
from memspool.events import Origin
from memspool.journal.db.database import NOW, Database, Transaction
from memspool.journal.records import audiences
from memspool.journal.schema import RECALL_CACHE
from memspool.journal.search.recall_state import user_key
from memspool.providers.contract import Memory

log = logging.getLogger(__name__)

_ANSWERS_KEPT = 10
_LIFETIME_SECONDS = 24 * 3600
_DONE_SECONDS = 5
_TIMEOUT_SECONDS = 0.1
_PAUSE_SECONDS = 5  # after a time-out, so that a frozen Redis does not slow every turn

_OF_SCOPE = (RECALL_CACHE.c.profile == bindparam("of")) & (RECALL_CACHE.c.scope == bindparam("key"))
_NEWEST = select(RECALL_CACHE.c.id).where(_OF_SCOPE).order_by(RECALL_CACHE.c.id.desc())
_RECENT = _NEWEST.with_only_columns(RECALL_CACHE.c.value).where(RECALL_CACHE.c.expires_at > NOW)
_ADD = insert(RECALL_CACHE).values(expires_at=NOW + _LIFETIME_SECONDS)
_KEPT = _NEWEST.limit(_ANSWERS_KEPT).correlate(None)
_TRIM = delete(RECALL_CACHE).where(_OF_SCOPE, RECALL_CACHE.c.id.not_in(_KEPT))


@dataclass(frozen=True)
class Answer:
    """The memories that the provider returned for one request."""

    request: int
    epoch: int
    """The user's epoch from before the provider was asked. A later one invalidates this."""
    memories: list[Memory]


class RecallCache:
    """One profile's cached answers."""

    def __init__(self, database: Database, profile: Profile) -> None:
        self._database = database
        self._profile = profile
        self._client: tuple[str, Any] | None = None
        self._paused_until = 0.0

    def in_journal(self, tx: Transaction, provider: str, asker: Origin) -> Sequence[str]:
        """Read those of an audience's answers that Redis did not take, to be passed to `recent`."""
        key = self._key(provider, asker)
        return tx.execute(_RECENT, of=self._profile.name, key=key).scalars().all()

    def recent(
        self, provider: str, asker: Origin, epoch: int, in_journal: Sequence[str]
    ) -> list[Answer]:
        """Return an audience's answers from this epoch, newest first."""
        values = self._in_redis(lambda redis: redis.lrange(self._key(provider, asker), 0, -1)) or []
        answers = [each for each in map(_decode, [*values, *in_journal]) if each.epoch == epoch]
        return sorted(answers, key=lambda answer: -answer.request)

    def add(self, provider: str, asker: Origin, answer: Answer) -> None:
        """Store an answer, in the journal if Redis does not take it."""
        key, value = self._key(provider, asker), json.dumps(asdict(answer), ensure_ascii=False)

        def push(redis: Any) -> Any:
            steps = redis.pipeline().lpush(key, value).ltrim(key, 0, _ANSWERS_KEPT - 1)
            return steps.expire(key, _LIFETIME_SECONDS).execute()

        if self._in_redis(push) is None:
            with self._database.write(lock="rows", durable=False) as tx:
                tx.execute(_ADD, profile=self._profile.name, scope=key, value=value)
                tx.execute(_TRIM, of=self._profile.name, key=key)

    def mark_done(self, request: int) -> None:
        """Tell an agent that waits for a request that the provider has answered, or failed."""
        self._in_redis(lambda redis: redis.set(self._done_key(request), "", ex=_DONE_SECONDS))

    def is_done(self, request: int) -> bool | None:
        """Say whether a request has been marked so, or return None if Redis cannot tell."""
        marks = self._in_redis(lambda redis: redis.exists(self._done_key(request)))
        return None if marks is None else bool(marks)

    def expire(self, tx: Transaction) -> None:
        """Delete this profile's expired answers from the journal."""
        answers = delete(RECALL_CACHE).filter_by(profile=self._profile.name)
        tx.execute(answers.where(RECALL_CACHE.c.expires_at <= NOW))

    def purge(self, user: str | None = None) -> bool:
        """Erase a user's answers, or all, from Redis after a new epoch. Return False on failure."""
        keys = f"{self._prefix}:*" if user is None else f"{self._prefix}:*:{user_key(user)}:*"
        done = self._in_redis(
            lambda redis: list(map(redis.delete, redis.scan_iter(keys, count=1000)))
        )
        return done is not None or redis_url(self._profile) is None

    def redis_answers(self) -> bool:
        """Return whether there is a Redis that answers a ping."""
        return bool(self._in_redis(lambda redis: redis.ping()))

    def close(self) -> None:
        """Close the connection to Redis."""
        if self._client:
            self._client[1].close()
            self._client = None

    @cached_property
    def _prefix(self) -> str:
        return f"memspool:recall:{self._database.id}:{_digest(self._profile.name)}"

    def _key(self, provider: str, asker: Origin) -> str:
        scope = _digest(audiences.cache_scope(asker))
        return f"{self._prefix}:{provider}:{user_key(asker.user)}:{scope}"

    def _done_key(self, request: int) -> str:
        return f"memspool:done:{self._database.id}:{request}"

    def _in_redis(self, action: Callable[[Any], Any]) -> Any:
        """Run `action`, or return None if Redis is absent or fails: a cache is worth no error."""
        url = redis_url(self._profile)
        if url is None or time.monotonic() < self._paused_until:
            return None
        import redis

        client = self._client
        if client is None or client[0] != url:
            timeouts = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _TIMEOUT_SECONDS)
            client = self._client = url, redis.Redis.from_url(url, **timeouts)
        try:
            return action(client[1])
        except redis.RedisError as error:
            log.warning("Doing without the recall cache: Redis failed (%s)", type(error).__name__)
            if isinstance(error, redis.TimeoutError):
                self._paused_until = time.monotonic() + _PAUSE_SECONDS
            return None


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:24]


@lru_cache(maxsize=4 * _ANSWERS_KEPT)  # all but one were read on the previous turn too
def _decode(value: str | bytes) -> Answer:
    fields = json.loads(value)
    return Answer(fields["request"], fields["epoch"], [Memory(**m) for m in fields["memories"]])
