"""Writes a spool with every kind of write, which every later release must forward whole.

Run it when the journal's format or a spooled write changes, before the release:
`python tests/data/make_spool.py`. The fixture is named after the journal's format, and each of its
lines is one file of the spool. A released fixture is never written again.
"""

import json
import os
import socket
import sys
import tempfile
import time
from pathlib import Path

DATA = Path(__file__).resolve().parent
sys.path.insert(0, str(DATA.parent))

from memspool import Client  # noqa: E402
from memspool.hermes.session import HermesSession  # noqa: E402
from memspool.hermes.state import Undone  # noqa: E402
from memspool.journal.db.migrate import REVISIONS  # noqa: E402
from support.chat import assistant, tool_use, user  # noqa: E402


def write_everything(client, home):
    monday = client.session("monday", "u1", title="Pets")
    messages = [user("The cat is called Miso"), *tool_use("c1", "saved"), assistant("Nice")]
    monday.sync_turn("The cat is called Miso", "Nice", messages, "k1", author="u-one")
    monday.mirror("add", "user", "Editor is nano")
    monday.mirror("replace", "user", "Editor is helix", "nano")
    monday.call_tool("mem0_add", {"content": "Likes figs"})
    monday.end([*messages, user("Мою собаку зовут Шарик"), assistant("Хорошо")])

    # These writes are made only under Hermes.
    plain = client.session("tuesday")
    tuesday = HermesSession(plain._runtime, plain._origin, capture=True)
    tuesday.resume()
    tuesday.sync_turn("The vault code is quince", "Noted")
    tuesday.undo([Undone("1", "The vault code is quince", time.time() + 60, 0)])
    tuesday.delegation("Find the shed key", "It is blue", "child")
    (home / "memories").mkdir()
    (home / "memories" / "MEMORY.md").write_text("Port is 81")
    tuesday.memory_written("add", "memory", "Port is 81", None)


def main():
    for name in [name for name in os.environ if name.startswith(("MEMSPOOL_", "MEM0_"))]:
        del os.environ[name]
    os.chdir("/")  # each event records its working directory
    with tempfile.TemporaryDirectory() as folder, socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))  # it never listens, so the journal is out of reach
        address = f"127.0.0.1:{refusing.getsockname()[1]}"
        settings = {
            "provider": "mem0",
            "autostart": False,
            "profile": "default",
            "database_url": f"postgresql://{address}/memspool",
        }
        home = Path(folder)
        (home / "config.yaml").write_text(json.dumps({"memory": {"memspool": settings}}))
        (home / "mem0.json").write_text(json.dumps({"host": f"http://{address}"}))
        with Client(home) as client:
            write_everything(client, home)
        files = sorted(home.glob("memspool/spool/*.json"))
        lines = b"".join(path.read_bytes() + b"\n" for path in files)
    (DATA / f"spool-{REVISIONS[-1]}.jsonl").write_bytes(lines)


if __name__ == "__main__":
    main()
