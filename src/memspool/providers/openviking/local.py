"""Starts `openviking-server` when the endpoint is on this machine and nothing listens there."""

import os
import shutil
import sys
from pathlib import Path
from urllib.parse import urlsplit

from memspool.config.sources import HomeFiles
from memspool.providers.daemon import Daemon, is_stopped
from memspool.providers.network import Network
from memspool.providers.outcomes import ProviderError, Unavailable

_PROGRAM = "openviking-server"


def start_if_stopped(endpoint: str, files: HomeFiles) -> ProviderError | None:
    """The error to raise meanwhile. None if the server is elsewhere, or is not stopped."""
    url = urlsplit(endpoint)
    host, port = url.hostname, url.port or 80
    if url.scheme != "http" or url.path or host not in ("localhost", "127.0.0.1", "::1"):
        return None
    if not is_stopped(host, port):
        return None
    path = files.env.get("PATH") or os.environ.get("PATH", os.defpath)
    program = shutil.which(_PROGRAM, path=f"{path}{os.pathsep}{Path(sys.executable).parent}")
    if program is None:
        return Unavailable(
            f"OpenViking cannot be reached at {host}:{port}, and {_PROGRAM} is not on PATH; "
            "start it, install it (uv tool install openviking), or check OPENVIKING_ENDPOINT"
        )
    # Its ov.conf may be named in the home's .env, and may refer to keys there.
    command = [program, "--host", host, "--port", str(port)]
    return Daemon(files.home, _PROGRAM).start(command, {**files.env, **Network.of(files).variables})
