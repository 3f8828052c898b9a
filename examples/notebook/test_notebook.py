from contextlib import contextmanager

import pytest
from memspool_notebook import NotebookAdapter

from memspool import providers
from memspool.testing import Contract, Rig


class NotebookRig(Rig):
    provider = "notebook"

    def configure(self, home):
        self.folder = home / "notebook"

    def stored(self):
        paths = sorted(self.folder.rglob("*.txt"), key=lambda path: path.name)  # of all users
        return [path.read_text("utf-8") for path in paths]

    def add(self, text):
        return "note_write", {"text": text}

    def search(self, text):
        return "note_find", {"text": text}

    @contextmanager
    def outage(self):
        self.folder.touch()  # a file where the folder belongs
        yield
        self.folder.unlink()


class TestNotebook(Contract):
    @pytest.fixture
    def rig(self):
        return NotebookRig()


def test_forget_deletes_the_named_writes_and_no_other(tmp_path):
    def job(key, payload=None):
        origin = providers.Origin(session_id="s")
        return providers.Job(key=key, origin=origin, created_at=0, payload=payload, steps=None)

    adapter = NotebookAdapter(tmp_path)
    for key in ("turn1", "turn2", "entry", "kept"):
        adapter.write(job(key), key)
    writes = (
        providers.Sent(call="sync_turns", key="batch", keys=["turn1", "turn2"]),
        providers.Sent(call="mirror", key="entry"),
    )
    assert adapter.forget(job("erase", providers.Forget(writes=writes))) == {}
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]
