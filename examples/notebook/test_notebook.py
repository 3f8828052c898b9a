from contextlib import contextmanager

import pytest

from memspool.testing import Contract, Rig


class NotebookRig(Rig):
    provider = "notebook"

    def configure(self, home):
        self.folder = home / "notebook"

    def stored(self):
        return [path.read_text("utf-8") for path in sorted(self.folder.glob("*.txt"))]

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
