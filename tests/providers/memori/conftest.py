import pytest

from support.memori_fake import FakeMemori, stand_in_for_the_sdk


@pytest.fixture
def fake(make_bench, monkeypatch):
    stand_in_for_the_sdk(monkeypatch)
    with FakeMemori() as fake:
        yield fake


@pytest.fixture
def use(make_bench, home, fake):
    """A bench that delivers to the fake, with these settings in memori.json."""

    def use(home=home, **settings):
        fake.configure(home.path, **settings)
        return make_bench(home.configure(provider="memori", recall_wait=30))

    return use
