"""Tells RetainDB who the agent is, from the home's SOUL.md."""

import logging
import os
import threading

from memspool.config.files import read_text
from memspool.config.profile import Profile, secrets_in
from memspool.errors import SettingsError
from memspool.providers.http import NotFound
from memspool.providers.outcomes import ProviderError, Rejected
from memspool.providers.retaindb.api import Api, chars_within
from memspool.providers.retaindb.settings import AGENT
from memspool.text.redact import redact
from memspool.text.safe import storable
from memspool.text.split import split

log = logging.getLogger(__name__)

_SEED_CHARS = 32_000
_SEED_SECONDS = 20


class Soul:
    def __init__(self, api: Api, profile: Profile) -> None:
        self._api = api
        self._path = profile.home / "SOUL.md"
        self._secrets = secrets_in(os.environ, profile.files.env, keys=api.key_headers.values())
        self._sent = ""
        self._sending = threading.Lock()

    def seed(self) -> None:
        """Once for each wording. A failure holds up no turn: the next one tries again."""
        if not self._sending.acquire(blocking=False):
            return
        try:
            if (text := read_text(self._path).strip()) not in ("", self._sent):
                self._send(text)
                self._sent = text
        except (ProviderError, SettingsError) as error:
            log.warning("SOUL.md has not reached RetainDB yet: %s", error)
        finally:
            self._sending.release()

    def _send(self, text: str) -> None:
        clean = redact(storable(text), self._secrets)
        path = f"/v1/memory/agent/{AGENT}/seed"
        try:
            for part in split(clean, chars_within(_SEED_CHARS, clean)):
                body = {"project": self._api.settings.project, "content": part, "source": "soul_md"}
                self._api.write("POST", path, seconds=_SEED_SECONDS, json=body)
        except (NotFound, Rejected) as error:
            log.warning("RetainDB does not take SOUL.md: %s", error)
