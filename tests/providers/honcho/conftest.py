import json

import pytest

from support.honcho_fake import FakeHoncho


@pytest.fixture
def honcho(make_bench):
    """Depends on the benches so as to close first, which frees any call that hangs."""
    with FakeHoncho() as fake:
        yield fake


@pytest.fixture
def start(make_bench, home, honcho, monkeypatch, tmp_path):
    """A bench whose host block has the keys given. Its agent works in a directory named `shed`."""
    (tmp_path / "shed").mkdir()
    monkeypatch.chdir(tmp_path / "shed")
    home.configure(provider="honcho", recall_history=False, recall_wait=30, tool_wait=30)

    def start(top=(), **block):
        home.write("honcho.json", json.dumps(honcho.settings(**block) | dict(top)))
        return make_bench(home)

    return start
