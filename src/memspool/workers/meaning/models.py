"""Loads embedding models in the background, once for all of a worker's profiles."""

import logging
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from memspool.errors import describe
from memspool.recall.meaning.choice import Choice, how_to_install

if TYPE_CHECKING:
    from memspool.recall.meaning.model import Model

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 2
_LONGEST_PAUSE_SECONDS = 600


class Loader:
    """One model that is loaded, or is on its way. After a failure it is loaded again later."""

    def __init__(self, choice: Choice, on_change: Callable[[], None]) -> None:
        self.choice = choice
        self._on_change = on_change
        self.model: Model | None = None
        self.error: str | None = None
        self.loading = False
        self._lock = threading.Lock()
        self._pause = self._retry_at = 0.0

    def keep_loaded(self, choice: Choice, *, now: bool) -> None:
        """Begin to load the model if it is missing and an attempt is due, or is wanted `now`."""
        with self._lock:
            if not (self.model or self.loading) and (now or time.monotonic() >= self._retry_at):
                self.loading, self.choice = True, choice  # its proxies may be new
                threading.Thread(target=self._load, daemon=True).start()

    def fail(self, cause: str, model: "Model | None" = None) -> None:
        """Give up `model`, or the attempt to load one. Each failure in a row doubles the pause."""
        with self._lock:
            if model is not self.model:
                return  # another thread has reported it
            now = time.monotonic()
            if now - self._retry_at > _LONGEST_PAUSE_SECONDS:
                self._pause = 0
            self._pause = min(2 * self._pause or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
            if cause != self.error:
                log.warning("Recall is by words alone, as %s", cause)
            self.error, self.model, self._retry_at = cause, None, now + self._pause
        self._on_change()

    def _load(self) -> None:
        try:
            import memspool.recall.meaning.nearest  # noqa: F401 - it needs a recent NumPy
            from memspool.recall.meaning.model import Model

            self.model = Model(self.choice)
            self.error = None
            log.info("Loaded the embedding model %s", self.choice.name or "at embedding_url")
        except ImportError as error:
            self.fail(f"{error.name} is missing or too old; {how_to_install()}")
        except Exception as error:  # noqa: BLE001 - `status` shows it, and words still work
            self.fail(describe(error))
        finally:
            self.loading = False
            self._on_change()


class Models:
    """The loaders that some profile uses. A model goes when the last profile lets go of it."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        """`on_change` is called whenever a model has been loaded, or has failed."""
        self._on_change = on_change
        self._loaders: weakref.WeakValueDictionary[Choice, Loader] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def loader(self, choice: Choice) -> Loader:
        """Return the loader of a choice."""
        with self._lock:
            return self._loaders.setdefault(choice, Loader(choice, self._on_change))
