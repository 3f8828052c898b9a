"""Asks a worker what is nearest to a query: over its Unix socket, or through a fleet's Redis."""

import json
import logging
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from memspool.config.profile import Profile
from memspool.events import Origin
from memspool.journal.records.audiences import cache_scope
from memspool.journal.search.index_state import IndexState
from memspool.journal.search.searcher import Bounds
from memspool.recall.meaning import OTHER_SCRIPT, Similar
from memspool.recall.query import Query

log = logging.getLogger(__name__)

LIST_SECONDS = 5
"""How long a question or an answer stays in Redis if nobody takes it."""

_WAIT_SECONDS, _ENDPOINT_WAIT_SECONDS = 0.1, 1.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2, 30
_WAITING_QUESTIONS = 100
_FIRST_CHARS, _LAST_CHARS = 300, 500  # a model's time grows faster than its input


class Question(NamedTuple):
    """What an agent sends to a worker, as a JSON object."""

    id: str
    route: str
    text: str
    english: bool
    user: str
    group: str | None
    platform: str
    session: str | None
    """The session whose own context is left out."""
    since: float
    until: float
    provider: str
    scope: str


def questions_key(route: str) -> str:
    """Return the name of the Redis list that holds a profile's questions."""
    return f"memspool:meaning:{route}"


def answer_key(route: str, question_id: str) -> str:
    """Return the name of the Redis list that gets one question's answer."""
    return f"memspool:meaning:{route}:{question_id}"


class Asker:
    """A client's way to the model. When that fails or is slow, recall goes by words."""

    def __init__(self) -> None:
        self._redis: dict[float, Any] = {}  # a client for each time-out
        self._timeouts = 0
        self._paused_until = 0.0

    @contextmanager
    def asking(
        self,
        profile: Profile,
        route: str,
        state: IndexState,
        origin: Origin,
        query: Query,
        bounds: Bounds,
        timeout: float = 0,
    ) -> Iterator[Callable[[], Similar | None]]:
        """Send the question now, and yield a function that waits briefly for the answer."""
        settings, text = profile.settings, query.text
        english = query.english and not OTHER_SCRIPT.search(text)
        usable = not state.words_only and (english or state.multilingual)
        if not (usable and query.weights) or time.monotonic() < self._paused_until:
            yield lambda: None
            return
        if len(text) > _FIRST_CHARS + _LAST_CHARS:
            text = f"{text[:_FIRST_CHARS]}\n{text[-_LAST_CHARS:]}"
        question = Question(
            *(secrets.token_hex(12), route, text, english, origin.user, origin.group),
            platform="" if origin.group else origin.recall_platform,
            session=None if bounds.own_context else origin.session_id,
            since=bounds.since,
            until=bounds.until,
            provider=settings.provider,
            scope=cache_scope(origin),
        )
        usual = _ENDPOINT_WAIT_SECONDS if state.remote else _WAIT_SECONDS
        wait = max(settings.embedding_wait or usual, timeout)
        with ExitStack() as opened:
            if settings.redis_url:
                send = partial(self._through_redis, settings.redis_url, question, wait)
            else:
                send = partial(_over_socket, opened, state, question, wait)
            yield partial(self._collect, self._attempt(send))

    def close(self) -> None:
        """Close the connections to Redis."""
        while self._redis:
            self._redis.popitem()[1].close()

    def _collect(self, receive: Callable[[], bytes] | None) -> Similar | None:
        if not (reply := receive and self._attempt(receive)):
            return None
        self._timeouts = 0
        answer = json.loads(reply)
        return Similar(dict(answer["passages"]), dict(answer["memories"])) if answer else None

    def _attempt(self, step: Callable[[], Any]) -> Any:
        """Run a step. From the second time-out in a row on, stop asking for longer and longer."""
        try:
            return step()
        except TimeoutError:
            self._timeouts += 1
            if self._timeouts > 1:
                doubled = _FIRST_PAUSE_SECONDS * 2 ** min(self._timeouts - 2, 10)
                pause = min(doubled, _LONGEST_PAUSE_SECONDS)
                self._paused_until = time.monotonic() + pause
                log.warning("Recalling by words for %d s, as the model takes too long", pause)
        except OSError as error:  # `status` says that the worker or Redis is gone
            log.info("Recalling by words, as no worker can be asked (%s)", type(error).__name__)
        return None

    def _through_redis(self, url: str, question: Question, wait: float) -> Callable[[], bytes]:
        import redis

        client: Any = self._redis.get(wait)
        if client is None:
            timeouts = {"socket_timeout": wait, "socket_connect_timeout": wait}
            client = self._redis[wait] = redis.Redis.from_url(url, **timeouts)
        key = questions_key(question.route)

        def call(command: Callable[[], Any]) -> Any:
            try:
                return command()
            except redis.RedisError as error:
                slow = isinstance(error, redis.TimeoutError)
                raise (TimeoutError if slow else ConnectionError) from error

        def receive() -> bytes:
            # Redis's own time-out is coarse, so the socket's ends the wait.
            popped = call(lambda: client.blpop(answer_key(question.route, question.id), wait + 1))
            return bytes(popped[1]) if popped else b""

        steps = client.pipeline().lpush(key, json.dumps(question._asdict()))
        call(steps.ltrim(key, 0, _WAITING_QUESTIONS - 1).expire(key, LIST_SECONDS).execute)
        return receive


def _over_socket(
    opened: ExitStack, state: IndexState, question: Question, wait: float
) -> Callable[[], bytes]:
    # Once its worker is gone, another user of this machine could make a folder of that name.
    if not state.socket or Path(state.socket).parent.lstat().st_uid != os.geteuid():
        raise PermissionError
    connection = opened.enter_context(socket.socket(socket.AF_UNIX))
    connection.settimeout(wait)
    connection.connect(state.socket)
    connection.sendall(json.dumps(question._asdict()).encode() + b"\n")
    lines = opened.enter_context(connection.makefile("rb"))
    return lambda: line if (line := lines.readline()).endswith(b"\n") else b""
