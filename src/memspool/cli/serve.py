"""Commands that offer the client to other programs: over HTTP, and over MCP."""

import asyncio
import logging
import os
import uuid
from importlib.util import find_spec
from typing import Annotated

import typer

from memspool.cli.options import UsedHomeOption, UserOption
from memspool.cli.terminal import fail
from memspool.client.client import Client
from memspool.config.installation import extra_command
from memspool.config.profile import Profile
from memspool.workers import logs

log = logging.getLogger(__name__)

_TOKEN = "MEMSPOOL_API_TOKEN"


def serve(
    home: UsedHomeOption = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on.")
    ] = 8765,
    address: Annotated[
        str, typer.Option(metavar="IP", help="The address to listen on.")
    ] = "127.0.0.1",
) -> None:
    """Serve the client API over HTTP. Callers send MEMSPOOL_API_TOKEN as a bearer token."""
    _need_extra("server", "fastapi", "uvicorn")
    profile = Profile.load(home)
    token = _token(profile)
    if not address.strip():  # which the system would take for every address
        fail("--address is empty; give one such as 127.0.0.1")

    from memspool.server import app
    from memspool.workers.monitoring.endpoint import listen, url_of

    with listen(address, port) as listener:
        logs.configure()
        log.info("The API is at %s, and its reference at /docs", url_of(listener))
        # Events record the working directory as their project. The server's says nothing of them.
        profile.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.chdir(profile.home)
        asyncio.run(app.serve(profile.home, token, listener))


def mcp(home: UsedHomeOption = None, user: UserOption = None) -> None:
    """Serve the memory tools over MCP, on standard input and output."""
    _need_extra("mcp", "mcp")
    from memspool.server import mcp as server

    with Client(home) as client:
        session = client.session(f"mcp-{uuid.uuid4().hex}", user, platform="mcp")
        logs.configure()
        asyncio.run(server.serve(client, session))


def _need_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if not find_spec(name)]:
        fail(f"{missing[0]} is not installed; run {extra_command(extra)}")


def _token(profile: Profile) -> str:
    token = os.environ.get(_TOKEN, "").strip() or profile.files.env.get(_TOKEN, "").strip()
    if not token:
        fail(
            f"the API needs a token; set {_TOKEN} in the environment or in "
            f"{profile.home / '.env'}, for instance to what `openssl rand -hex 24` prints"
        )
    if not (token.isascii() and token.isprintable()):
        fail(f"{_TOKEN} cannot be sent in a header; use ASCII letters, digits and punctuation")
    return token
