import pytest

from support.retaindb_fake import FakeRetainDB


@pytest.fixture
def retaindb():
    with FakeRetainDB() as fake:
        yield fake


@pytest.fixture
def bench(make_bench, home, retaindb):
    home.write(".env", retaindb.env())
    return make_bench(home.configure(provider="retaindb", recall_history=False, recall_wait=30))


@pytest.fixture
def session(bench):
    """With a worker in the background."""
    return bench.serve().client.session("s")
