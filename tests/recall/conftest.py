import pytest

from memspool.recall.meaning.choice import models_folder
from support.embeddings import Endpoint, Indexing, load_real_model


@pytest.fixture(scope="session")
def real_model():
    """The encoder, and the XDG_CACHE_HOME that holds its files."""
    return load_real_model(), models_folder().parents[1]


@pytest.fixture
def with_model(real_model, monkeypatch):
    monkeypatch.delenv("MEMSPOOL_EMBEDDING_MODEL")
    monkeypatch.setenv("XDG_CACHE_HOME", str(real_model[1]))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture
def serve(make_bench):
    """Starts a worker's indexing for a home, with a wait that no busy machine exceeds."""
    started = []

    def start(home, **settings):
        bench = make_bench(home.configure(**{"embedding_wait": 60, **settings})).serve()
        started.append(Indexing(bench))
        bench.indexing = started[-1]
        return bench

    yield start
    for indexing in started:
        indexing.stop()


@pytest.fixture
def endpoint(serve, with_model, real_model, home):
    """The home's model is behind it. It closes before the indexing does, to free a hung call."""
    with Endpoint(real_model[0]) as server:
        home.configure(embedding_url=f"{server.url}/v1", embedding_model="small")
        yield server
