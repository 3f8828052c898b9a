import pytest

from support.supermemory_fake import FakeSupermemory


@pytest.fixture
def fake(make_bench):
    with FakeSupermemory() as fake:
        yield fake


@pytest.fixture
def use(make_bench, home, fake):
    """A bench that delivers to the fake, with these settings in supermemory.json."""

    def use(home=home, **settings):
        fake.configure(home.path, **settings)
        return make_bench(home.configure(provider="supermemory", recall_wait=30))

    return use
