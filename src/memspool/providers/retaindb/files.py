"""The five tools of the file store."""

import mimetypes
from dataclasses import dataclass
from typing import Any

from memspool.config.files import encoding_of
from memspool.events import Origin, ToolUse
from memspool.providers.contract import Job
from memspool.providers.http import NotFound, segment
from memspool.providers.outcomes import Receipt, Rejected, Unavailable
from memspool.providers.retaindb import tools
from memspool.providers.retaindb.api import Api, Forbidden, confirmed, holding, unclear, user_of
from memspool.providers.retaindb.download import download
from memspool.providers.retaindb.settings import AGENT

FILE_REF = "file:"
"""Starts the ref of an upload. If the file was also ingested, that tool's name follows."""

_TEXT_ENDINGS = (".txt", ".md", ".json", ".csv", ".yaml", ".yml", ".xml", ".html")
_TEXT_TYPES = ("json", "xml", "yaml", "toml", "javascript", "x-sh")
_LISTED = 50


@dataclass(frozen=True)
class Files:
    api: Api

    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        try:
            if use.name == tools.READ_FILE.name:
                return self._read(tools.READ_FILE.parse(use.arguments).file_id)
            call = tools.LIST_FILES.parse(use.arguments)
            return self._list(call.prefix, call.limit)
        except (NotFound, Forbidden) as error:
            return self._refusal(error, use, origin)

    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        use = job.payload
        try:
            if use.name == tools.UPLOAD_FILE.name:
                return self._upload(job)
            file_id = tools.DELETE_FILE.parse(use.arguments).file_id
            if use.name == tools.INGEST_FILE.name:
                return Receipt(result=self._ingest(file_id, job.origin))
            gone = self.delete(file_id, job.origin) or job.in_doubt
            return Receipt(result={"success": True} if gone else _no_file(file_id))
        except (NotFound, Forbidden) as error:
            return Receipt(result=self._refusal(error, use, job.origin))

    def delete(self, file_id: str, origin: Origin) -> bool:
        return self.api.delete(_path(file_id), origin)

    def _refusal(self, error: Exception, use: ToolUse, origin: Origin) -> dict[str, Any]:
        """A missing file, or a server without a file store, must not hold up the memories."""
        self.api.profile(origin)  # a wrong URL or key fails again here
        if isinstance(error, Forbidden):
            return {"error": "RetainDB does not allow that with this key."}
        if "file_id" in use.arguments:
            return _no_file(use.arguments["file_id"])
        return {"error": "This RetainDB server has no file store."}

    def _list(self, prefix: str | None, limit: int) -> dict[str, Any]:
        """The name of the list is not documented, so any list in the reply will do."""
        query = {"limit": limit} | ({"prefix": prefix} if prefix else {})
        reply = self.api.read("GET", "/v1/files", params=query)
        fields = reply if isinstance(reply, dict) else {"files": reply}
        if "files" not in fields:
            fields = {"files": next((v for v in fields.values() if isinstance(v, list)), None)}
        return holding(fields, "files")

    def _about(self, file_id: str) -> dict[str, Any]:
        match self.api.read("GET", _path(file_id)):
            case {"file": {"name": str()} as file}:
                return dict(file)
        raise Unavailable("RetainDB answered a read with something other than a file")

    def _read(self, file_id: str) -> dict[str, Any]:
        file = self._about(file_id)
        about = {"file_id": file_id, "rdb_uri": file.get("rdb_uri"), "name": file.get("name")}
        if not _is_text(file):
            note = "This is no text. retaindb_ingest_file can read it into memory."
            return about | {"content": None, "note": note}
        data = download(self.api, file_id, 4 * (tools.LONGEST_TEXT + 2))  # 4 bytes a character
        text = data.decode(encoding_of(data), "replace")
        longest = tools.LONGEST_TEXT
        return about | {"content": text[:longest], "truncated": len(text) > longest}

    def _upload(self, job: Job[ToolUse]) -> Receipt:
        call = tools.UPLOAD_FILE.parse(job.payload.arguments)
        if file_id := job.steps.get("stored"):
            result: dict[str, Any] = {"file": self._about(file_id)}
        else:
            result = self._store(job, call)
            job.steps.record("stored", file_id := result["file"]["id"])
        if not call.ingest:
            return Receipt(ref=FILE_REF + file_id, result=result)
        try:
            result["ingest"] = self._ingest(file_id, job.origin)
        except (NotFound, Forbidden, Rejected) as error:
            result["ingest"] = {"error": f"The file is stored, but not read into memory: {error}."}
        return Receipt(ref=f"{FILE_REF}{file_id} {tools.INGEST_FILE.name}", result=result)

    def _store(self, job: Job[ToolUse], call: tools.Upload) -> dict[str, Any]:
        """The route takes no key. After a lost reply, a file that is new at the path is ours."""
        use = job.payload
        name = f"{use.file_name}{'.zip' if use.zipped else ''}"
        path = call.remote_path or f"/{name}"
        listed = self._list(path, _LISTED)["files"]
        there = [file for file in listed if file.get("path", path) == path]
        if (before := job.steps.get("there before")) is None:
            job.steps.record("there before", [file["id"] for file in there])
        elif job.in_doubt and (new := [file for file in there if file["id"] not in before]):
            return {"file": new[0]}
        kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
        fields = {"path": path, "scope": call.scope}
        sent = {"file": (name, use.file_bytes, kind)}
        match self.api.write("POST", "/v1/files", data=fields, files=sent):
            case {"file": {"id": str()}} as reply:
                return dict(reply)
        raise unclear()

    def _ingest(self, file_id: str, origin: Origin) -> dict[str, Any]:
        body = {"user_id": user_of(origin), "agent_id": AGENT}
        return confirmed(self.api.write("POST", f"{_path(file_id)}/ingest", json=body))


def _path(file_id: str) -> str:
    return f"/v1/files/{segment(file_id)}"


def _no_file(file_id: str) -> dict[str, Any]:
    return {"error": f"No file has the id {file_id}."}


def _is_text(file: dict[str, Any]) -> bool:
    kind = str(file.get("mime_type")).lower().partition(";")[0].strip()
    by_type = kind.startswith("text/") or kind.endswith(_TEXT_TYPES)
    return by_type or str(file.get("name")).lower().endswith(_TEXT_ENDINGS)
