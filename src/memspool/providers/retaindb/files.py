"""Carries out the five tools of the file store, and keeps isolated users' files apart.

RetainDB's file store has no users: a path names one file in the whole organisation, whatever its
scope. The passages of an ingested file are found by everyone in its project. So each isolated user
has a folder for files, and a project for what is read from them.
"""

import codecs
import mimetypes
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import httpx

from memspool.events import Origin, ToolUse
from memspool.providers.contract import Job, Notes, once
from memspool.providers.digests import digest
from memspool.providers.http import NotFound, segment
from memspool.providers.outcomes import Receipt, Rejected, Unavailable
from memspool.providers.retaindb import tools
from memspool.providers.retaindb.api import (
    RUNTIME,
    Api,
    Forbidden,
    confirmed,
    holding,
    unclear,
    user_of,
)
from memspool.providers.retaindb.settings import AGENT
from memspool.text.safe import storable

FILE_REF = "file:"
"""Starts the ref of an upload. If the file was also ingested, the ref of that follows."""
PASSAGES = "passages"
"""Starts the ref of an ingest, before the ids of its memories. The tool's name stands in its place
if there may be memories whose ids are not known."""

_TEXT_ENDINGS = (".txt", ".md", ".json", ".csv", ".yaml", ".yml", ".xml", ".html")
_TEXT_TYPES = ("json", "xml", "yaml", "toml", "javascript", "x-sh")
_LISTED = 50
_PAGE = 200  # the server refuses a larger limit
_MOST_PAGES = 25
_MOST_BYTES = 4 * (tools.LONGEST_TEXT + 2)  # a character takes up to four bytes
_DOWNLOAD_SECONDS = 30
_MOST_REDIRECTS = 5
_FOLDER = re.compile(r"/memspool-users/[0-9a-f]{32}")


@dataclass(frozen=True)
class Files:
    """RetainDB's file store."""

    api: Api
    notes: Callable[[], Notes]

    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        """List the files, or read one."""
        try:
            if use.name == tools.READ_FILE.name:
                return self._read(tools.READ_FILE.parse(use.arguments).file_id, origin)
            call = tools.LIST_FILES.parse(use.arguments)
            return self._list_for(origin, call.prefix, min(call.limit, _PAGE))
        except (NotFound, Forbidden) as error:
            return self._refusal(error, use, origin)

    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        """Upload, ingest or delete a file."""
        use = job.payload
        try:
            if use.name == tools.UPLOAD_FILE.name:
                return self._upload(job)
            file_id = tools.DELETE_FILE.parse(use.arguments).file_id
            if use.name == tools.INGEST_FILE.name:
                return self._ingest(job, file_id, self._about(file_id, job.origin))
            once(job.steps, "allowed", lambda: bool(self._about(file_id, job.origin)))
            gone = self.api.delete(_path(file_id), job.origin) or job.in_doubt
            return Receipt(result={"success": True} if gone else _no_file(file_id))
        except (NotFound, Forbidden) as error:
            return Receipt(result=self._refusal(error, use, job.origin))

    def purge(self, file_id: str, origin: Origin) -> None:
        """Delete a file with its content, which the server keeps after a plain delete."""
        self.api.delete(f"{_path(file_id)}?hard=true", origin)

    def private_project(self, origin: Origin) -> str | None:
        """Return the project of the user's private passages, or None if they have no files."""

        def has_files() -> bool:
            try:
                return bool(self._list(_folder_of(origin), 1))
            except (NotFound, Forbidden):  # there is no file store for this key
                return False

        if not origin.isolated:
            return None
        if (found := self.notes().cached(_has_files(origin))) is None:
            found = self.notes().refresh(_has_files(origin), has_files)
        return _project_of(origin, self.api.settings.project) if found else None

    def _refusal(self, error: Exception, use: ToolUse, origin: Origin) -> dict[str, Any]:
        """Turn a refusal into the tool's answer, so that it does not hold up the memories."""
        self.api.profile(origin)  # a wrong URL or key fails again here
        if isinstance(error, Forbidden):
            return {"error": "RetainDB does not allow that with this key."}
        if "file_id" in use.arguments:
            return _no_file(use.arguments["file_id"])
        return {"error": "This RetainDB server has no file store."}

    def _list_for(self, origin: Origin, prefix: str | None, limit: int) -> dict[str, Any]:
        """List the user's private files, and then the shared ones. Others' files are passed by."""
        own = []
        if origin.isolated:
            own = self._list(_path_for(prefix or "", origin), limit)
        files = {file["id"]: file for file in own if _may_use(file, origin)}
        offset = 0
        for size in (limit, *[_PAGE] * _MOST_PAGES):
            page = self._list(prefix, size, offset) if len(files) < limit else []
            files |= {file["id"]: file for file in page if _may_use(file, origin)}
            if len(page) < size:
                return {"files": list(files.values())[:limit]}
            offset += size
        note = "The store holds more files than were looked through; give a longer prefix."
        return {"files": list(files.values())[:limit], "note": note}

    def _list(self, prefix: str | None, limit: int, offset: int = 0) -> list[dict[str, Any]]:
        """Fetch one page of files. The list's name is not documented, so any list will do."""
        query = {"limit": limit, "prefix": prefix, "offset": offset}
        reply = self.api.read("GET", "/v1/files", params={k: v for k, v in query.items() if v})
        fields = reply if isinstance(reply, dict) else {"files": reply}
        if "files" not in fields:
            fields = {"files": next((v for v in fields.values() if isinstance(v, list)), None)}
        return list(holding(fields, "files")["files"])

    def _about(self, file_id: str, origin: Origin) -> dict[str, Any]:
        """Fetch a file's description. Another user's file is not found, like an unknown one."""
        match self.api.read("GET", _path(file_id)):
            case {"file": {"name": str()} as file}:
                if not _may_use(dict(file), origin):
                    raise NotFound("RetainDB has no such file for this user")
                return dict(file)
        raise Unavailable("RetainDB answered a read with something other than a file")

    def _read(self, file_id: str, origin: Origin) -> dict[str, Any]:
        file = self._about(file_id, origin)
        about = {"file_id": file_id, "rdb_uri": file.get("rdb_uri"), "name": file.get("name")}
        if not _is_text(file):
            note = "This is no text. retaindb_ingest_file can read it into memory."
            return about | {"content": None, "note": note}
        data = _download(self.api, file_id)
        try:
            # A download that stopped at the limit may end in the middle of a character.
            decoder = codecs.getincrementaldecoder("utf-8-sig")()
            text = decoder.decode(data, final=len(data) < _MOST_BYTES)
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            problem = f"{file['name']}, line {line}, is not UTF-8"
            return {"error": f"{problem}; save it as UTF-8 and upload it again."}
        longest = tools.LONGEST_TEXT
        return about | {"content": text[:longest], "truncated": len(text) > longest}

    def _upload(self, job: Job[ToolUse]) -> Receipt:
        use, call = job.payload, tools.UPLOAD_FILE.parse(job.payload.arguments)
        name = f"{use.file_name}{'.zip' if use.zipped else ''}"
        path = _path_for(call.remote_path or name, job.origin)
        if not _may_use({"path": path}, job.origin):
            error = "That path is kept for users' private files; choose another remote_path."
            return Receipt(result={"error": error}, contacted=False)
        if file_id := job.steps.get("stored"):
            result: dict[str, Any] = {"file": self._about(file_id, job.origin)}
        else:
            result = self._store(job, name, path, "USER" if job.origin.isolated else call.scope)
            job.steps.record("stored", file_id := result["file"]["id"])
        if not call.ingest:
            return Receipt(ref=FILE_REF + file_id, result=result)
        try:
            ingest = self._ingest(job, file_id, {"path": path})
        except (NotFound, Forbidden, Rejected) as error:
            problem = f"The file is stored, but not read into memory: {error}."
            ingest = Receipt(result={"error": problem})
        ref = f"{FILE_REF}{file_id} {ingest.ref or ''}".strip()
        return Receipt(ref=ref, result=result | {"ingest": ingest.result})

    def _store(self, job: Job[ToolUse], name: str, path: str, scope: str) -> dict[str, Any]:
        """Upload a file. The route takes no key, so after a lost reply a new file there is ours."""
        there = [file for file in self._list(path, _LISTED) if file.get("path", path) == path]
        if (before := job.steps.get("there before")) is None:
            job.steps.record("there before", [file["id"] for file in there])
        elif job.in_doubt and (new := [file for file in there if file["id"] not in before]):
            return {"file": new[0]}
        kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
        sent = {"file": (name, job.payload.file_bytes, kind)}
        match self.api.write("POST", "/v1/files", data={"path": path, "scope": scope}, files=sent):
            case {"file": {"id": str()}} as reply:
                return dict(reply)
        raise unclear()

    def _ingest(self, job: Job[ToolUse], file_id: str, file: dict[str, Any]) -> Receipt:
        origin = job.origin
        body = {"project": self.api.settings.project, "user_id": user_of(origin)}
        if _private_folder(file):
            body["project"] = _project_of(origin, body["project"])
            self.notes().refresh(_has_files(origin), lambda: True)
        else:
            body["agent_id"] = AGENT  # all users see the agent's model of itself
        match reply := self.api.write("POST", f"{_path(file_id)}/ingest", json=body):
            case {"success": False, "error": str(problem)}:
                error = f"RetainDB could not read the file into memory: {storable(problem[:200])}"
                return Receipt(ref=PASSAGES, result={"error": error})  # it may have got half-way
            case {"memory_ids": [*ids]} if all(isinstance(each, str) for each in ids):
                # A repeat does not name the memories that an earlier attempt made.
                ref = [tools.INGEST_FILE.name if job.in_doubt else PASSAGES, *ids]
                return Receipt(ref=" ".join(ref), result=confirmed(reply))
        return Receipt(ref=tools.INGEST_FILE.name, result=confirmed(reply))


def _has_files(origin: Origin) -> str:
    """Return the name of the note that says whether the user has private files."""
    return f"has files:{origin.user}"


def _path(file_id: str) -> str:
    return f"/v1/files/{segment(file_id)}"


def _no_file(file_id: str) -> dict[str, Any]:
    return {"error": f"No file has the id {file_id}."}


def _is_text(file: dict[str, Any]) -> bool:
    kind = str(file.get("mime_type")).lower().partition(";")[0].strip()
    by_type = kind.startswith("text/") or kind.endswith(_TEXT_TYPES)
    return by_type or str(file.get("name")).lower().endswith(_TEXT_ENDINGS)


def _folder_of(origin: Origin) -> str:
    return f"/memspool-users/{digest(origin.user)}"


def _project_of(origin: Origin, shared: str) -> str:
    return f"memspool-files-{digest(shared, origin.user)}"


def _path_for(path: str, origin: Origin) -> str:
    """Return the path as the server will store it, inside an isolated user's folder."""
    path = "/" + "/".join(filter(None, path.replace("..", "_").split("/")))
    if origin.isolated and not path.startswith(_folder_of(origin)):
        return _folder_of(origin) + path
    return path


def _private_folder(file: dict[str, Any]) -> str | None:
    """Return the user's folder that holds the file, or None for a shared file."""
    found = _FOLDER.search(str(file.get("path") or file.get("rdb_uri")))
    return found.group() if found else None


def _may_use(file: dict[str, Any], origin: Origin) -> bool:
    return _private_folder(file) in (None, _folder_of(origin))


def _download(api: Api, file_id: str) -> bytes:
    """Fetch the start of a file, sending the key only to the API's own scheme, host and port.

    No error names an address, as a redirect's may hold a signature.
    """
    url = httpx.URL(f"{api.settings.base_url}{_path(file_id)}/content")
    home, same_origin = (url.scheme, url.host, url.port), True
    try:
        with api.network.client(_DOWNLOAD_SECONDS) as client:
            for _ in range(_MOST_REDIRECTS + 1):
                same_origin &= (url.scheme, url.host, url.port) == home
                client.cookies.clear()  # they would go to any port of the same host
                headers = RUNTIME | api.key_headers if same_origin else {}
                with client.stream("GET", url, headers=headers) as response:
                    if not response.has_redirect_location:
                        return _start_of(response)
                    url = url.join(response.headers["location"])
    except httpx.TimeoutException:
        raise Unavailable(f"the file did not arrive within {_DOWNLOAD_SECONDS} s") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Unavailable(f"the file could not be fetched ({type(error).__name__})") from None
    raise Unavailable(f"the file lies behind more than {_MOST_REDIRECTS} redirects")


def _start_of(response: httpx.Response) -> bytes:
    if not response.is_success:
        raise Unavailable(f"the file could not be fetched (status {response.status_code})")
    return bytes(islice(chain.from_iterable(response.iter_bytes()), _MOST_BYTES))
