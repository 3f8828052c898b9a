"""Takes agents' questions to the indexers: from a private Unix socket, or from a fleet's Redis."""

import json
import logging
import socketserver
import threading
from functools import partial
from pathlib import Path
from typing import Any

from memspool.errors import describe
from memspool.recall.meaning.request import LIST_SECONDS, Question, answer_key, questions_key
from memspool.tasks.context import ProfileContext
from memspool.workers.local import private_redis
from memspool.workers.meaning.indexer import Indexer
from memspool.workers.meaning.models import Models
from memspool.workers.periodic_task import PeriodicTask

log = logging.getLogger(__name__)

_AT_ONCE = 8  # a question beyond these is answered with nothing, so that none pile up
_LARGEST_QUESTION = 256 * 1024


class MeaningServer:
    """A worker's indexers, one for each profile. It listens once one of them has a model."""

    def __init__(self, stopping: threading.Event) -> None:
        self._models = Models(on_change=self._wake_indexers)
        self._indexers: dict[str, Indexer] = {}
        self._stopping = stopping
        self._slots = threading.Semaphore(_AT_ONCE)
        self._lock = threading.Lock()
        self._redis: Any = None
        self._server: socketserver.ThreadingUnixStreamServer | None = None
        self._path: Path | None = None

    def add(self, context: ProfileContext) -> Indexer:
        """Answer a profile's questions. The caller keeps calling its indexer's `tick`."""
        listen = partial(self._listen, context.profile.settings.redis_url)
        self._indexers[context.route] = Indexer(context, self._models, listen, self._stopping)
        return self._indexers[context.route]

    def remove(self, context: ProfileContext) -> None:
        """Answer no more of a profile's questions."""
        self._indexers.pop(context.route, None)

    def close(self) -> None:
        """Remove the socket."""
        with self._lock:
            self._close_socket()

    def _wake_indexers(self) -> None:
        for indexer in self._indexers.copy().values():
            indexer.wake()

    def _listen(self, url: str | None) -> str | None:
        with self._lock:
            if url and self._redis is None:
                self._listen_to_redis(url)
            # A cleaner of temporary files may take the socket.
            elif not (url or self._stopping.is_set() or (self._path and self._path.exists())):
                self._listen_on_socket()
            return str(self._path) if self._path else None

    def _listen_on_socket(self) -> None:
        answer = self._answer

        class Handler(socketserver.StreamRequestHandler):
            timeout = LIST_SECONDS

            def handle(self) -> None:
                try:
                    if line := self.rfile.readline(_LARGEST_QUESTION):
                        self.wfile.write(answer(line) + b"\n")
                except OSError:
                    log.debug("An agent did not wait for its answer")

        class Server(socketserver.ThreadingUnixStreamServer):
            daemon_threads = True
            request_queue_size = 64

        self._close_socket()
        self._path = private_redis.new_socket().with_name("meaning.sock")
        self._server = Server(str(self._path), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True).start()

    def _close_socket(self) -> None:
        if self._server and self._path:
            self._server.shutdown()
            self._server.server_close()
            private_redis.remove_socket(self._path)
            self._server = None

    def _listen_to_redis(self, url: str) -> None:
        import redis

        self._redis = redis.Redis.from_url(url, socket_timeout=5, socket_connect_timeout=5)
        start = partial(PeriodicTask, "the questions in Redis", self._answer_next, 0)
        for _ in range(_AT_ONCE // 2):
            start(until=self._stopping)

    def _answer_next(self) -> None:
        indexers = self._indexers.copy()
        if not (
            keys := [questions_key(route) for route, each in indexers.items() if each.is_ready]
        ):
            self._stopping.wait(0.2)
        elif popped := self._redis.blpop(keys, 0.5):
            asked = json.loads(popped[1])
            key, answer = answer_key(asked["route"], asked["id"]), self._answer(popped[1])
            self._redis.pipeline().lpush(key, answer).expire(key, LIST_SECONDS).execute()

    def _answer(self, request: bytes) -> bytes:
        if not self._slots.acquire(blocking=False):
            return b"null"
        try:
            fields = json.loads(request)
            question = Question(*(fields[name] for name in Question._fields))
            indexer = self._indexers.get(question.route)
            if not (similar := indexer and indexer.answer(question)):
                return b"null"
            return json.dumps({k: list(v.items()) for k, v in vars(similar).items()}).encode()
        except Exception as error:  # noqa: BLE001 - the agent recalls by words
            log.error("A question by meaning failed: %s", describe(error))
            return b"null"
        finally:
            self._slots.release()
