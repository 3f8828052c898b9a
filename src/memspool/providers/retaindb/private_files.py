"""Where an isolated user's files go, and who may see a file.

RetainDB's file store has no users: a path names one file in the whole organisation, whatever its
scope. The passages of an ingested file are found by everyone in its project. So each isolated user
has a folder for files, and a project for what is read from them.
"""

import re
from typing import Any

from memspool.events import Origin
from memspool.providers.digests import digest

_FOLDER = re.compile(r"/memspool-users/[0-9a-f]{32}")


def folder_of(origin: Origin) -> str:
    return f"/memspool-users/{digest(origin.user)}"


def project_of(origin: Origin, shared: str) -> str:
    return f"memspool-files-{digest(shared, origin.user)}"


def path_for(path: str, origin: Origin) -> str:
    """Return the path as the server will store it, inside an isolated user's folder."""
    path = "/" + "/".join(filter(None, path.replace("..", "_").split("/")))
    if origin.isolated and not path.startswith(folder_of(origin)):
        return folder_of(origin) + path
    return path


def private_folder(file: dict[str, Any]) -> str | None:
    """Return the user's folder that holds the file, or None for a shared file."""
    found = _FOLDER.search(str(file.get("path") or file.get("rdb_uri")))
    return found.group() if found else None


def may_use(file: dict[str, Any], origin: Origin) -> bool:
    return private_folder(file) in (None, folder_of(origin))
