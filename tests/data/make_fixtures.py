"""Writes the journal and the export of the present formats, which every later release must open.

Run it when a format changes, before the release: `python tests/data/make_fixtures.py`. It leaves
the files of other formats alone, but removes a journal whose format no longer exists. A released
fixture is never written again.
"""

import gzip
import json
import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

DATA = Path(__file__).resolve().parent
sys.path.insert(0, str(DATA.parent))

from memspool import Client  # noqa: E402
from memspool.journal.db.migrate import REVISIONS  # noqa: E402
from memspool.testing.bench import Bench  # noqa: E402
from support.chat import assistant, tool_use, user  # noqa: E402
from support.mem0_fake import FakeMem0  # noqa: E402
from support.server import Reply  # noqa: E402


def live_through(bench, mem0):
    """Delivered, dead and pending work, from two users."""
    mem0.fault = lambda request: Reply(422, {"detail": "no"}) if "refused" in request.text else None
    monday = bench.client.session("monday", "u1", title="Pets")
    messages = [user("The cat is called Miso"), *tool_use("c1", "saved"), assistant("Nice")]
    monday.sync_turn("The cat is called Miso", "Nice", messages, "k1", author="u-one")
    monday.sync_turn("This turn was refused", "Sorry")
    monday.mirror("add", "user", "Editor is nano")
    monday.mirror("add", "memory", "Port is 81")
    monday.mirror("replace", "memory", "Port is 82", "81")
    monday.pre_compress(messages)
    monday.end()
    assert bench.drain()
    tuesday = bench.client.session("tuesday", "u2")
    tuesday.sync_turn("Мою кошку зовут Мурка", "Хорошо")
    tuesday.mirror("add", "user", "Likes figs")


def own_the_history(home):
    """What came with the export: turns that are only indexed, and one that is forgotten."""
    from memspool.history.export.records import VERSION

    chats = [
        {"id": "sunday", "messages": [user("The shed key is blue", timestamp=1741944600)]},
        {"id": "saturday", "messages": [user("The vault code is quince", timestamp=1741858200)]},
    ]
    (home / "chats.json").write_text(json.dumps(chats))
    with Client(home) as client:
        client.import_history(home / "chats.json", index_only=True)
        client.forget(match="quince")
        if not (export := DATA / f"export-{VERSION}.jsonl").exists():
            client.export_history(export)
            export.chmod(0o644)


def keep(journal):
    with closing(sqlite3.connect(journal, isolation_level=None)) as database:
        place = "/home/user/.hermes/memspool/journal.db"
        database.execute("UPDATE meta SET value = ? WHERE name = 'path'", [place])
        database.execute("VACUUM")
    packed = gzip.compress(journal.read_bytes(), mtime=0)
    (DATA / f"journal-{REVISIONS[-1]}.db.gz").write_bytes(packed)
    for path in DATA.glob("journal-*.db.gz"):
        if path.name.removeprefix("journal-").partition(".")[0] not in REVISIONS:
            path.unlink()


def main():
    for name in [name for name in os.environ if name.startswith(("MEMSPOOL_", "MEM0_"))]:
        del os.environ[name]
    os.chdir("/")  # each event records its working directory
    with tempfile.TemporaryDirectory() as folder, closing(FakeMem0()) as mem0:
        mem0.start()
        home = Path(folder)
        (home / "config.yaml").write_text("memory: {memspool: {provider: mem0, autostart: false}}")
        (home / "mem0.json").write_text(json.dumps({"host": mem0.url}))
        with closing(Bench(home)) as bench:
            live_through(bench, mem0)
        if REVISIONS[-1] > "0002":
            own_the_history(home)
        keep(home / "memspool" / "journal.db")


if __name__ == "__main__":
    main()
