"""The real embedding model, an endpoint that serves it, and a worker's indexers in this process."""

import threading
from functools import cache

import pytest

from memspool.recall.meaning.choice import DEFAULT_MODEL, Choice, ModelError
from memspool.workers.meaning.server import MeaningServer
from memspool.workers.periodic_task import PeriodicTask
from support.server import Reply, Server


def load_real_model():
    """It is downloaded once, to the cache of whoever runs the tests."""
    pytest.importorskip("fastembed", reason="needs pip install '.[semantic]'")
    from memspool.recall.meaning.local import LocalEncoder

    try:
        return LocalEncoder(Choice(DEFAULT_MODEL))
    except ModelError as error:
        pytest.skip(f"needs the model {DEFAULT_MODEL} from huggingface.co: {error}")


@cache
def _embed(encoder, text):
    return encoder.queries([text])[0]


class Endpoint(Server):
    """OpenAI's /v1/embeddings, with the real model behind it."""

    one_at_a_time = False

    def __init__(self, encoder):
        super().__init__()
        self._encoder = encoder
        self.key = None
        self.change = lambda vector: vector
        self.known = {}
        """Translations into English, with which the model passes for a multilingual one."""

    def texts(self):
        return [text for request in self.requests for text in request.body["input"]]

    def route(self, request):
        if request.path != "/v1/embeddings":
            return Reply(404, {"error": {"message": "Invalid URL"}})
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            given = request.headers.get("authorization", "").removeprefix("Bearer ")
            return Reply(401, {"error": {"message": f"Incorrect API key provided: {given}"}})
        vectors = [_embed(self._encoder, self.known.get(t, t)) for t in request.body["input"]]
        data = [{"index": n, "embedding": self.change(v).tolist()} for n, v in enumerate(vectors)]
        return Reply(200, {"object": "list", "data": data[::-1]})


class Indexing:
    """What a worker does for recall by meaning, for the profiles of some benches."""

    def __init__(self, *benches):
        self._stopping = threading.Event()
        self.server = MeaningServer(self._stopping)
        self._indexers = [self.server.add(bench.context) for bench in benches]
        self._tasks = [
            PeriodicTask("indexing", i.tick, 0.01, self._stopping) for i in self._indexers
        ]

    def stop(self):
        if not self._stopping.is_set():
            self._stopping.set()
            for task in self._tasks:
                task.thread.join()
            self.server.close()
            for indexer in self._indexers:
                indexer.leave()
