"""Indexes one profile in the background, and reports in the journal how that is going.

Every worker loads the model and answers questions, but only one writes the index: the one that the
journal's `IndexState` names. Another takes over when that one dies or is without a model.
"""

import errno
import os
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from memspool.journal import Transaction
from memspool.journal.queue import workers
from memspool.journal.search import index_state, passages
from memspool.journal.search.index_state import IndexState
from memspool.recall.meaning import Similar
from memspool.recall.meaning.choice import Choice, ModelError, choose, why_no_model
from memspool.recall.meaning.request import Question
from memspool.tasks.context import ProfileContext
from memspool.workers.local.private_redis import remove_socket
from memspool.workers.meaning.backlog import Backlog
from memspool.workers.meaning.models import Loader, Models

if TYPE_CHECKING:
    from memspool.recall.meaning.model import Model
    from memspool.workers.meaning.resident import Resident

_REINDEX_SECONDS = 0.01  # the write lock is held for about this long, and then left free as long
_REINDEXED_EVENTS = 50
_OUTDATED_CHECK_SECONDS = 5  # an earlier release's agent may go on adding such passages


class Indexer:
    """One profile's model, vectors and background work in one worker."""

    def __init__(
        self,
        context: ProfileContext,
        models: Models,
        listen: Callable[[], str | None],
        stopping: threading.Event,
    ) -> None:
        """`listen` makes the worker take questions, and returns the path of its socket, if any."""
        self._context, self._database, self._name = context, context.database, context.name
        self._models, self._listen, self._stopping = models, listen, stopping
        self._me = IndexState(socket.gethostname(), os.getpid())
        self._chosen: tuple[object, Choice | None] = None, None
        self._loader: Loader | None = None
        self._resident: Resident | None = None
        self._backlogs: list[Backlog] = []
        self._walk: object = None
        """What the backlogs were begun for. When that changes, they begin again."""
        self._request = -1
        self._next_outdated_check = 0.0
        self._stopped = self._has_published = False
        self.wake: Callable[[], None] = lambda: None
        """Asks whoever calls `tick` to do so soon."""

    def tick(self) -> None:
        """Work until nothing is left."""
        while not (self._stopped or self._stopping.is_set()) and self._step():
            pass

    def stop(self) -> None:
        """Make `tick` return after its current step."""
        self._stopped = True

    def answer(self, question: Question) -> Similar | None:
        """Find what is nearest to a question, or return None if meaning cannot be used."""
        loader, resident = self._loader, self._resident
        if not (loader and (model := loader.model) and resident and resident.key == model.key):
            return None
        try:
            usable = question.english or model.multilingual
            similar = resident.similar(question, model) if usable else None
        except ModelError as error:
            loader.fail(str(error), model)
            return None
        if usable and similar is None:
            self.wake()  # to load or to embed what was missing
        return similar

    @property
    def is_ready(self) -> bool:
        """Whether it has a model with which to answer."""
        return bool((loader := self._loader) and loader.model and self._resident)

    def leave(self) -> None:
        """Tell agents to stop asking this worker, and other workers to take over."""
        if not self._has_published:
            return
        with self._database.write(lock="records", durable=False, timeout=1) as tx:
            if self._is_mine(state := index_state.get(tx, self._name)):
                left = IndexState(model=state.model, key=state.key)
                index_state.publish(tx, self._name, left)

    def _step(self) -> bool:
        """Load, sync and index a little. Return whether there is more to do right away."""
        with self._database.read() as tx:
            published = index_state.get(tx, self._name)
            request = index_state.last_request(tx, self._name)
        model, state = self._load(asked=request != self._request)
        self._request = request
        more = self._sync()
        if not self._may_index(published, state):
            self._walk = None
            return more
        if not self._is_mine(published):
            self._publish(replace(state, busy=True))
            if published.socket and published.host == state.host:
                _remove_if_dead(Path(published.socket))
            return True
        behind = self._index(model) or self._sync()
        busy = behind or state.busy
        loading = self._loader and self._loader.loading
        settled = not (busy or loading) and model is (self._loader and self._loader.model)
        answered = request if settled else min(published.answered, request)
        if (state := replace(state, busy=busy, answered=answered)) != published:
            self._publish(state)
        return behind

    def _load(self, *, asked: bool) -> tuple["Model | None", IndexState]:
        """Follow the settings. Return the model if it is ready, and this worker's state."""
        if asked:
            self._context.refresh()
        if (profile := self._context.profile) is not self._chosen[0]:
            chosen = None if why_no_model(profile) else choose(profile)
            self._loader = self._models.loader(chosen) if chosen else None
            self._chosen = profile, chosen
        if not ((choice := self._chosen[1]) and (loader := self._loader)):
            self._resident, self._backlogs = None, []
            return None, replace(self._me, words_only=why_no_model(profile))
        loader.keep_loaded(choice, now=asked)
        name = choice.name or "the model at embedding_url"
        state = replace(self._me, model=name, remote=bool(choice.url))
        if (model := loader.model) is None:
            error = loader.error
            why = error or "the model is being loaded"
            return None, replace(state, words_only=why, failed=bool(error), busy=not error)
        if self._resident is None or self._resident.key != model.key:
            from memspool.workers.meaning.resident import Resident

            self._resident = Resident(self._database, self._name, model.key)
        ready = replace(state, key=model.key, words_only=None, multilingual=model.multilingual)
        return model, replace(ready, socket=self._listen())

    def _sync(self) -> bool:
        return self._resident is not None and self._resident.sync()

    def _index(self, model: "Model | None") -> bool:
        """Replace a few outdated passages, or else embed a batch. Return whether more is left."""
        if (walk := (model, self._request, self._database.reopenings)) != self._walk:
            self._walk, self._next_outdated_check = walk, 0
            self._backlogs = (
                []
                if model is None
                else [
                    Backlog(self._database, self._name, "passages", model),
                    Backlog(self._database, self._name, "memories", model),
                ]
            )
        try:
            return self._reindex() or sum(backlog.step() for backlog in self._backlogs) > 0
        except ModelError as error:
            if self._loader and not self._stopping.is_set():
                self._loader.fail(str(error), model)
            return True  # to publish the failure

    def _reindex(self) -> bool:
        if time.monotonic() < self._next_outdated_check:
            return False
        with self._database.read() as tx:
            events = passages.next_outdated(tx, self._name, _REINDEXED_EVENTS)
        if not events:
            self._next_outdated_check = time.monotonic() + _OUTDATED_CHECK_SECONDS
            return False
        with self._database.write(lock="records", durable=False) as tx:
            deadline = time.monotonic() + _REINDEX_SECONDS
            for event in events:
                passages.reindex(tx, event)
                if time.monotonic() > deadline:
                    break
        time.sleep(_REINDEX_SECONDS)
        return True

    def _is_mine(self, state: IndexState) -> bool:
        return (state.host, state.pid) == (self._me.host, self._me.pid)

    def _may_index(self, published: IndexState, own: IndexState) -> bool:
        if self._is_mine(published):
            return True
        with self._database.read() as tx:
            return self._may_take_over(tx, published, own)

    def _may_take_over(self, tx: Transaction, published: IndexState, own: IndexState) -> bool:
        better = bool(published.words_only) and not own.words_only
        return better or not published.is_live(workers.alive(tx, self._name))

    def _publish(self, state: IndexState) -> None:
        self._has_published = True
        with self._database.write(lock="records", durable=False) as tx:
            published = index_state.get(tx, self._name)
            ours = self._is_mine(published) or self._may_take_over(tx, published, state)
            if ours and not self._stopping.is_set():
                index_state.publish(tx, self._name, state)


def _remove_if_dead(path: Path) -> None:
    """Remove the socket that a killed worker has left behind."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        if probe.connect_ex(str(path)) == errno.ECONNREFUSED:
            remove_socket(path)
