"""`memspool demo`: the whole path in a scratch home, with a worker killed on the way."""

import os
import signal
import sqlite3
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from memspool.cli.stack import transport, wait_for_worker
from memspool.cli.terminal import fail, say
from memspool.client.client import Client
from memspool.client.session import Session
from memspool.config.profile import secrets_in
from memspool.config.settings import Settings
from memspool.events import Kind
from memspool.history.importing.chat_log import read_messages
from memspool.ingest import launcher
from memspool.ingest.cleaning import Cleaner
from memspool.ingest.runtime import Runtime
from memspool.journal.queue import job_search
from memspool.journal.queue.jobs import State
from memspool.text.terms import terms

_SAMPLE = Path(__file__).with_name("demo.jsonl")
_SAMPLE_QUESTION = "Which port does staging use?"
_FLUSH_SECONDS = 600
# A short lease, so that the killed worker's streams are soon free again. No model is downloaded.
_CONFIG = """\
memory:
  memspool:
    provider: holographic
    embedding_model: none
    lease_seconds: 2
    session_idle_seconds: 60
    stack_idle_seconds: 30
"""


@dataclass
class _Exchange:
    user: str
    assistant: str
    messages: list[dict[str, Any]]


def demo(
    file: Annotated[
        Path | None,
        typer.Argument(help="A JSON Lines file of chat messages, in place of the sample."),
    ] = None,
    ask: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The question to ask at the end.")
    ] = None,
    home: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Make the scratch home inside this directory."),
    ] = None,
) -> None:
    """Send a conversation through a real worker, kill the worker, and show that nothing is lost.

    It works in a scratch home, which it removes, and never touches your own home or provider.
    The messages of FILE are taken as one conversation.
    """
    exchanges = _exchanges(file or _SAMPLE)
    if not exchanges:
        fail(f"{file} holds no message from a user")
    question = ask or (_question_about(exchanges) if file else _SAMPLE_QUESTION)
    with _scratch_home(home) as scratch, Client(scratch) as client:
        with closing(Runtime(scratch)) as runtime:
            _deliver(client, runtime, exchanges)
            complete = _audit(runtime, exchanges)
        say(f"\n4. A new session asks: {question}", "bold")
        context = client.session("the next day").prefetch(question)
        say(textwrap.indent(context or "Nothing was recalled.", "   "))
    if not complete:
        fail("the counts above differ: something was lost or repeated")
    say("\nNothing was lost. The stack has stopped and the scratch home is gone.", "green")


def _deliver(client: Client, runtime: Runtime, exchanges: list[_Exchange]) -> None:
    launcher.start(runtime.profile)
    [pid] = wait_for_worker(runtime)
    say(f"1. Started a worker (process {pid}) on {transport(runtime)}.", "bold")
    say("   The provider is Holographic, a local store of facts.")

    session = client.session("demo")
    half = len(exchanges) // 2
    _send(session, exchanges[:half])
    client.flush(_FLUSH_SECONDS)
    say("\n2. The agent syncs each turn, and notes what the user said as a memory.", "bold")
    say(f"   After {half} of {len(exchanges)} turns: {_counts(client)}.")
    # With the store locked, the worker is sure to have undelivered work when it dies.
    with closing(sqlite3.connect(_store(runtime), isolation_level=None, timeout=30)) as store:
        store.execute("BEGIN IMMEDIATE")
        _send(session, exchanges[half : half + 1])
        os.kill(pid, signal.SIGKILL)
    _send(session, exchanges[half + 1 :])
    session.end()
    say(f"   Killed the worker with SIGKILL, and kept talking: {_counts(client)}.", "yellow")
    client.flush(_FLUSH_SECONDS)
    say(f"   A new worker (process {wait_for_worker(runtime)[-1]}) took over: {_counts(client)}.")


def _audit(runtime: Runtime, exchanges: list[_Exchange]) -> bool:
    """Compare what was sent with what the journal and the store hold now."""
    name = runtime.profile.name
    with runtime.database.read() as tx:
        delivered = job_search.Filter(states=[State.DELIVERED], kinds=[Kind.TURN])
        turns = [
            job_search.inspect(tx, name, job) for job in job_search.ids_of(tx, name, delivered)
        ]
    with closing(sqlite3.connect(_store(runtime))) as store:
        facts = [row[0] for row in store.execute("SELECT content FROM facts ORDER BY fact_id")]
    said = [exchange.user.strip() for exchange in exchanges]
    journaled = [turn["payload"]["messages"][0]["text"].strip() for turn in turns]
    notes = list(dict.fromkeys(said))
    say("\n3. What arrived:", "bold")
    say(f"   Journal: {_comparison(journaled, said, 'turns delivered')}")
    say(f"   Store:   {_comparison(facts, notes, 'distinct memories')}")
    return journaled == said and facts == notes


def _comparison(found: list[str], sent: list[str], what: str) -> str:
    order = "once each and in order" if found == sent else "NOT as they were sent"
    return f"{len(found)} of {len(sent)} {what}, {order}."


def _send(session: Session, exchanges: list[_Exchange]) -> None:
    for exchange in exchanges:
        session.sync_turn(exchange.user, exchange.assistant, exchange.messages)
        session.mirror("add", "memory", exchange.user)


def _counts(client: Client) -> str:
    status = client.status()
    return f"{status['delivered']} jobs delivered, {status['pending']} pending"


def _store(runtime: Runtime) -> Path:
    return runtime.profile.home / "memory_store.db"


def _exchanges(path: Path) -> list[_Exchange]:
    cleaner = Cleaner(Settings.model_validate({}).max_event_bytes, secrets_in(os.environ))
    exchanges: list[_Exchange] = []
    for raw in read_messages(path):
        message = cleaner.message(raw)
        if message and message.role == "user":
            exchanges.append(_Exchange(message.text, "", [raw]))
        elif message and exchanges:
            exchanges[-1].messages.append(raw)
            exchanges[-1].assistant = message.text if message.is_reply else ""
    return exchanges


def _question_about(exchanges: list[_Exchange]) -> str:
    """Make up a question for a user's own file: the start of its most informative message."""
    openings = (
        textwrap.shorten(e.user[:1000], 80, placeholder="") or e.user[:80] for e in exchanges
    )
    return max(openings, key=lambda opening: len(set(terms(opening))))


@contextmanager
def _scratch_home(parent: Path | None) -> Iterator[Path]:
    for name in [name for name in os.environ if name.upper().startswith("MEMSPOOL_")]:
        del os.environ[name]  # they could point the demo at a real journal or provider
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix="memspool-demo-", dir=parent)
    except OSError as error:
        fail(f"cannot make a scratch home in {parent or tempfile.gettempdir()}: {error.strerror}")
    with scratch as directory:
        home = Path(directory).resolve()
        (home / "config.yaml").write_text(_CONFIG)
        try:
            yield home
        finally:
            launcher.stop(home)
