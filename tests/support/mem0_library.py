"""An embedded store and a scripted model for the real `mem0ai` library."""

import fcntl
import io
import json
import pickle
import re
import sqlite3
from contextlib import closing

from support.model import DIMENSIONS, NAME, Model, text_of

KEY = "sk-the-homes-own-model-key"


def facts(*texts):
    return json.dumps({"memory": [{"text": text} for text in texts]})


def said_by_user(body):
    """The user's side of the turn that the library asks about."""
    turn = text_of(body).rpartition("## New Messages")[2].partition("\n## ")[0]
    return re.findall(r"^user: (.*)", turn, re.MULTILINE)


class Library(Model):
    """The model draws one fact from each user message."""

    def __init__(self, path):
        super().__init__(lambda body: facts(*said_by_user(body)))
        self.path = path

    def settings(self, dimensions=DIMENSIONS):
        model = {"model": NAME, "openai_base_url": self.base_url}
        oss = {
            "llm": {"provider": "openai", "config": model},
            "embedder": {"provider": "openai", "config": model | {"embedding_dims": dimensions}},
            "vector_store": {"provider": "qdrant", "config": {"path": str(self.path)}},
        }
        return {"mode": "oss", "oss": oss}

    def serve(self, home, **options):
        home.write("mem0.json", json.dumps(self.settings(**options)))
        detour = f"OPENROUTER_API_KEY=another\nOPENROUTER_API_BASE={self.base_url}\n"
        home.write(".env", f"OPENAI_API_KEY={KEY}\n{detour}")
        return home.configure(provider="mem0", tool_wait=120)

    def is_free(self):
        with (self.path / ".lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True

    def sql(self, statement):
        file = self.path / "collection/mem0/storage.sqlite"
        with closing(sqlite3.connect(file, timeout=30)) as database, database:
            return database.execute(statement).fetchall()

    def texts(self):
        """Read from Qdrant's file, which needs neither the library nor its lock."""
        rows = self.sql("SELECT point FROM points") if self.path.exists() else []
        points = [_Points(io.BytesIO(point)).load().payload for (point,) in rows]
        return [point["data"] for point in sorted(points, key=lambda point: point["created_at"])]


class _Point:
    def __setstate__(self, state):
        vars(self).update(state["__dict__"])


class _Points(pickle.Unpickler):
    def find_class(self, module, name):
        return _Point
