"""Assembles the HTTP API, and runs it."""

import logging
import signal
import socket
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.responses import HTMLResponse

from memspool import AsyncClient, __version__
from memspool.server import errors, reference, routes
from memspool.server.guard import Guard

log = logging.getLogger(__name__)

_DESCRIPTION = (
    "An AI agent's memory. Send MEMSPOOL_API_TOKEN as a bearer token. A write is answered once it "
    "is on disk, and is delivered to the memory provider afterwards."
)
_IDLE_SECONDS = 75  # longer than most clients keep a connection, so that they close it first
_STOP_SECONDS = 10


def create_app(client: AsyncClient, token: str) -> FastAPI:
    """Build the application around a client, whose tools then upload no file of this machine."""
    client._blocking()._runtime.reads_files = False
    app = FastAPI(
        title="Memspool",
        version=__version__,
        description=_DESCRIPTION,
        docs_url=None,  # FastAPI's own pages load their scripts from another site
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=errors.HANDLERS,
        # FastAPI's traces and logs would hold URLs, and the messages of other libraries' errors.
        telemetry={"tracing": False, "logs": False},
    )
    app.state.client = client
    app.add_middleware(Guard, token=token)
    for router in (routes.calls, routes.calls_with_query, routes.probes):
        app.include_router(router)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return HTMLResponse(reference.page(app.openapi()))

    return app


async def serve(home: Path, token: str, listener: socket.socket) -> None:
    """Answer requests until SIGTERM or SIGINT, and then finish those that are under way."""
    # Otherwise each answer's body would wait some 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    async with AsyncClient(home) as client:
        server = uvicorn.Server(
            uvicorn.Config(
                create_app(client, token),
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,  # a URL holds a session's id, which often names its user
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=_IDLE_SECONDS,
                timeout_graceful_shutdown=_STOP_SECONDS,
            )
        )
        # Once it has stopped, uvicorn raises the signal again, which would skip the client's close.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        await server.serve([listener])
