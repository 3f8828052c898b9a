"""Makes the requests of Hindsight's HTTP API, and checks their replies."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from memspool.config.sources import HomeFiles
from memspool.providers.contract import Memory
from memspool.providers.hindsight.settings import CLOUD_URL, HindsightSettings
from memspool.providers.http import Failure, HttpApi, NotFound, segment
from memspool.providers.listing import epoch_seconds
from memspool.providers.network import Network
from memspool.providers.outcomes import (
    Misconfigured,
    ProviderError,
    Rejected,
    Unavailable,
    Unknown,
    as_detail,
)
from memspool.text.safe import storable

log = logging.getLogger(__name__)

RUNNING = ("pending", "processing")
_STATUSES = (*RUNNING, "completed", "failed", "cancelled", "not_found")
_PAGE = 100
_KEY_SETTING = "api_key in hindsight/config.json or HINDSIGHT_API_KEY"


@dataclass(frozen=True)
class Operation:
    """The state of a retain that the server works on in the background."""

    status: str
    error: str | None = None
    running: tuple[str, ...] = ()
    """The ids under which its work goes on: those of its children, if it has any."""
    children: tuple[str, ...] = ()


class _Absent(Misconfigured):
    """The route is there, and the bank, document or operation is not."""


class _Conflict(Unavailable):
    """The operation is not in a state that allows this."""


class Server(ABC):
    """The requests that the adapter makes. A subclass says how the server is reached."""

    def __init__(self, settings: HindsightSettings, files: HomeFiles) -> None:
        self._settings, self._files = settings, files
        self._apis: dict[str, HttpApi] = {}

    @abstractmethod
    def _address(self, wait: float) -> str:
        """Return a URL that `_open` was given. `wait` is how long the server may take to start."""

    def _open(self, url: str, key: str | None, url_setting: str) -> None:
        self._apis[url] = HttpApi(
            "Hindsight",
            url,
            {"Authorization": f"Bearer {key}"} if key else {},
            url_setting=url_setting,
            key_setting=_KEY_SETTING,
            network=Network.of(self._files),
            classify=_classify,
        )

    def submit(self, bank: str, item: dict[str, Any], operation: str) -> str:
        """Queue an item and return the id to poll, which a server before 0.8.6 makes up itself."""
        reply = self._retain(bank, {"items": [item], "async": True, "operation_id": operation})
        return str(reply.get("operation_id") or operation)

    def retain_now(self, bank: str, item: dict[str, Any]) -> None:
        """Store an item, and wait until the server has done so."""
        self._retain(bank, {"items": [item], "async": False})

    def operation(self, bank: str, operation: str) -> Operation:
        """Poll an operation."""
        try:
            reply = self._read("GET", bank, f"/operations/{segment(operation)}")
        except _Absent:
            return Operation("not_found")
        if not isinstance(reply, dict) or reply.get("status") not in _STATUSES:
            raise Unavailable("Hindsight answered a poll with something other than a status")
        steps = [step for step in reply.get("child_operations") or () if isinstance(step, dict)]
        said = next(filter(None, (step.get("error_message") for step in (*steps, reply))), "")
        keys = tuple(filter(None, (self._settings.key, self._settings.llm_key)))
        running = tuple(str(s.get("operation_id")) for s in steps if s.get("status") in RUNNING)
        error = as_detail(said, keys)
        children = tuple(str(step.get("operation_id")) for step in steps)
        return Operation(reply["status"], error or None, running or (operation,), children)

    def redo(self, bank: str, operation: str) -> bool:
        """Run an operation again. Returns False if the server has nothing left of it to run."""
        return self._change("POST", bank, operation, "/retry")

    def cancel(self, bank: str, operation: str) -> bool:
        """Cancel an operation. Returns False if it has ended, or the server cannot stop it."""
        return self._change("DELETE", bank, operation)

    def delete(self, bank: str, document: str) -> None:
        """Delete a document and its facts, if it is there."""
        with suppress(_Absent):
            self._write("DELETE", bank, f"/documents/{segment(document)}")

    def drop_record(self, bank: str, operation: str) -> None:
        """Delete the records of an ended operation and its children, which hold the text sent."""
        for each in (*self.operation(bank, operation).children, operation):
            try:
                self._change("DELETE", bank, each, "/delete")
            except Misconfigured as error:  # an older server, or a key that is limited to tags
                log.warning("An operation's record could not be deleted: %s", error)

    def tagged(self, bank: str, tag: str) -> list[str]:
        """List the ids of the documents that have this tag."""
        listed: list[dict[str, Any]] = []
        while True:
            query = {"tags": tag, "tags_match": "all_strict", "limit": _PAGE, "offset": len(listed)}
            items = self._items(bank, "/documents", "documents", query)
            listed += items
            if len(items) < _PAGE:  # a server that ignored the filter must not lose everything
                return [str(item.get("id")) for item in listed if tag in (item.get("tags") or ())]

    def set_missions(self, bank: str, missions: dict[str, str]) -> bool:
        """Set a bank's missions. A server or key that forbids it gives False, so writes go on."""
        try:
            self._write("PUT", bank, "", json=missions)
        except Rejected as error:
            raise Misconfigured(
                f"{error}; check bank_mission and bank_retain_mission in hindsight/config.json",
                detail=error.detail,
            ) from None
        except Misconfigured as error:  # if the key or the address is wrong, the next call says so
            log.warning("The bank's missions could not be set: %s", error)
            return False
        return True

    def copy_configuration(self, source: str, bank: str) -> None:
        """Give `bank` the settings and directives of `source`, if that exists.

        Mental models are left out, as each would cost calls of the language model in every copy.
        """
        try:
            template = self._read("GET", source, "/export")
            if not isinstance(template, dict) or "version" not in template:
                raise Unavailable("Hindsight answered with something other than a bank's template")
            parts = {key: template[key] for key in ("bank", "directives") if template.get(key)}
            if parts:
                self._write("POST", bank, "/import", json={"version": template["version"], **parts})
        except _Absent:
            return
        except (Misconfigured, Rejected) as error:  # an older server, or a key limited to tags
            log.warning("A private bank could not get the shared bank's configuration: %s", error)

    def has_memories(self, bank: str, seconds: float) -> bool:
        """Say whether the bank holds any memory."""
        return bool(self._items(bank, "/memories/list", "memories", {"limit": 1}, seconds))

    def recall(self, bank: str, query: str, seconds: float) -> list[Memory]:
        """Return the bank's facts that bear on the query, best first."""
        if not re.search(r"\w", query):  # the server refuses it
            return []
        settings = self._settings
        body: dict[str, Any] = {
            "query": query,
            "budget": settings.effort,
            "max_tokens": settings.recall_max_tokens,
        }
        if settings.recall_types:
            body["types"] = [kind.lower() for kind in settings.recall_types]
        if settings.recall_tags:
            body |= {"tags": settings.recall_tags, "tags_match": settings.recall_tags_match}
        try:
            reply = self._read("POST", bank, "/memories/recall", seconds, json=body)
        except _Absent:  # the first write makes the bank
            return []
        results = reply.get("results") if isinstance(reply, dict) else None
        if not isinstance(results, list) or not all(map(_is_fact, results)):
            raise Unavailable("Hindsight answered a recall with something other than results")
        return _memories(results)

    def list_facts(self, bank: str, limit: int) -> list[Memory]:
        """Return the bank's `limit` newest facts of each type that `recall` asks for."""
        kinds = dict.fromkeys(kind.lower() for kind in self._settings.recall_types)
        facts = []
        for wanted in [{"type": kind} for kind in kinds] or [{}]:
            facts += self._items(bank, "/memories/list", "memories", {**wanted, "limit": limit})
        if not all(map(_is_fact, facts)):
            raise Unavailable("Hindsight answered with something other than memories")
        return _memories(facts)

    def reflect(self, bank: str, query: str, seconds: float) -> str:
        """Return the answer that the server's model writes from the bank's memories."""
        body = {"query": query, "budget": self._settings.effort}
        try:
            reply = self._read("POST", bank, "/reflect", seconds, json=body)
        except _Absent:
            return ""
        if not isinstance(reply, dict) or "text" not in reply:
            raise Unavailable("Hindsight answered a reflection with something other than text")
        return storable(str(reply["text"] or "")).strip()

    def close(self) -> None:
        """Close the connections. An embedded daemon stays, as other programs may be using it."""
        for api in self._apis.values():
            api.close()

    def _items(
        self, bank: str, path: str, what: str, query: dict[str, Any], seconds: float = 0
    ) -> list[dict[str, Any]]:
        try:
            reply = self._read("GET", bank, path, seconds, params=query)
        except _Absent:
            return []
        items = reply.get("items") if isinstance(reply, dict) else None
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise Unavailable(f"Hindsight answered with something other than {what}")
        return items

    def _change(self, method: str, bank: str, operation: str, action: str = "") -> bool:
        try:
            self._write(method, bank, f"/operations/{segment(operation)}{action}")
        except (_Absent, _Conflict):
            return False
        return True

    def _retain(self, bank: str, body: dict[str, Any]) -> dict[str, Any]:
        reply = self._write("POST", bank, "/memories", json=body)
        if not isinstance(reply, dict) or reply.get("success") is not True:
            raise Unknown("Hindsight answered a write without confirming it", running=False)
        return reply

    def _read(self, method: str, bank: str, path: str, seconds: float = 0, **request: Any) -> Any:
        with self._api(seconds) as api:
            return api.read(method, _route(bank, path), seconds=seconds, **request)

    def _write(self, method: str, bank: str, path: str, **request: Any) -> Any:
        with self._api() as api:
            return api.write(method, _route(bank, path), seconds=self._settings.seconds, **request)

    @contextmanager
    def _api(self, wait: float = 0) -> Iterator[HttpApi]:
        """Lend the API, and tell a 404 for a missing bank from one for a wrong address."""
        api = self._apis[self._address(wait)]
        try:
            yield api
        except NotFound as error:
            api.read("GET", "/version")  # a wrong address fails again here
            remedy = "check api_url and bank_id in hindsight/config.json"
            raise _Absent(f"Hindsight answered 404; {remedy}", detail=error.detail) from None


class Remote(Server):
    """Hindsight Cloud, or a server that the user runs."""

    def __init__(self, settings: HindsightSettings, files: HomeFiles) -> None:
        if settings.url.rstrip("/") == CLOUD_URL and not settings.key:
            raise Misconfigured(f"Hindsight Cloud needs a key; set {_KEY_SETTING}")
        super().__init__(settings, files)
        url_setting = "api_url in hindsight/config.json or HINDSIGHT_API_URL"
        self._open(settings.url, settings.key, url_setting)

    def _address(self, wait: float) -> str:
        return self._settings.url


def _is_fact(item: object) -> bool:
    return isinstance(item, dict) and isinstance(item.get("text"), str)


def _memories(facts: list[dict[str, Any]]) -> list[Memory]:
    """Convert facts, dated by when they were said, as consolidation moves their `updated_at`."""
    return [
        Memory(
            storable(fact["text"]),
            str(fact.get("id") or "") or None,
            updated_at=epoch_seconds(fact.get("mentioned_at")),
        )
        for fact in facts
        if fact["text"]
    ]


def _route(bank: str, path: str) -> str:
    return f"/v1/default/banks/{segment(bank)}{path}"


def _classify(failure: Failure) -> ProviderError | None:
    """Recognise a conflict, and a 404 that names what is missing, unlike a wrong address's."""
    said = failure.body.get("detail") if isinstance(failure.body, dict) else None
    if failure.status == 404 and re.match(r"(?i)(bank|document|operation)\b", str(said)):
        remedy = "check bank_id in hindsight/config.json"
        return _Absent(f"Hindsight answered 404; {remedy}", detail=failure.detail)
    if failure.status == 409:
        return _Conflict("Hindsight answered 409", detail=failure.detail)
    return None
