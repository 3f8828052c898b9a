"""The routes of the HTTP API. Each is one call of the client, whose name it has in OpenAPI."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from tempfile import TemporaryFile
from typing import Annotated, Any, BinaryIO
from urllib.parse import unquote

from fastapi import APIRouter, Body, Depends, HTTPException, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer
from pydantic import AfterValidator

from memspool import AsyncClient, Receipt, results
from memspool.client.receipt import SKIPPED
from memspool.errors import InvalidInput, JournalError
from memspool.server import bodies, errors
from memspool.server.answers import Flushed, Json, Probe, Progress, Text, documented

_FILE = {"schema": {"type": "string", "format": "binary"}}
_CHUNK = 256 * 1024


async def _client(request: Request) -> AsyncClient:
    client: AsyncClient = request.app.state.client
    return client


async def _refuse_query(request: Request) -> None:
    """Refuse `?user_id=ada` and the like, as ignoring it would reach the owner's memory."""
    if request.scope["query_string"]:
        raise InvalidInput("this route takes nothing after `?`; put its arguments in the body")


def _unescape(id: str) -> str:
    try:
        return unquote(id, errors="strict")
    except UnicodeDecodeError:
        raise ValueError(
            "its escapes are not UTF-8; escape it as encodeURIComponent does"
        ) from None


Client = Annotated[AsyncClient, Depends(_client)]
Id = Annotated[
    str, Path(description="Escaped as by encodeURIComponent."), AfterValidator(_unescape)
]

# This only declares the token in OpenAPI. `Guard` checks it, before the body is read.
_BEARER = Depends(HTTPBearer(scheme_name="token", auto_error=False))

calls = APIRouter(
    prefix="/v1", dependencies=[_BEARER, Depends(_refuse_query)], responses=errors.DOCUMENTED
)
calls_with_query = APIRouter(prefix="/v1", dependencies=[_BEARER], responses=errors.DOCUMENTED)
probes = APIRouter()


@calls.post("/sessions/{id:path}/turns", response_model=Progress)
async def sync_turn(client: Client, id: Id, body: bodies.Turn) -> Json:
    """Record a finished turn."""
    session = body.session(client, id)
    return _accepted(
        await session.sync_turn(
            body.user, body.assistant, body.messages, body.key, author=body.author
        )
    )


@calls.post("/sessions/{id:path}/mirror", response_model=Progress)
async def mirror(client: Client, id: Id, body: bodies.Mirror) -> Json:
    """Record a change to an entry of MEMORY.md or USER.md."""
    session = body.session(client, id)
    return _accepted(await session.mirror(body.action, body.target, body.text, body.old_text))


@calls.post("/sessions/{id:path}/pre_compress", response_model=Progress)
async def pre_compress(client: Client, id: Id, body: bodies.PreCompress) -> Json:
    """Save whatever is new in a transcript, before the agent drops it from its context."""
    return _accepted(await body.session(client, id).pre_compress(body.messages))


@calls.post("/sessions/{id:path}/end", response_model=Progress)
async def end(
    client: Client, id: Id, body: Annotated[bodies.End, Body(default_factory=bodies.End)]
) -> Json:
    """Save whatever is new in a transcript, and have the provider commit the session."""
    return _accepted(await body.session(client, id).end(body.messages))


def _accepted(receipt: Receipt) -> Json:
    """Answer a write. The journal is not asked again, as a failure to read it would deny it."""
    return Json(Progress(id=receipt.id, state="skipped" if receipt.id == SKIPPED else "pending"))


@calls_with_query.get("/receipts/{id}", response_model=Progress)
async def receipt(client: Client, id: Id, options: Annotated[bodies.Wait, Query()]) -> Json:
    """Say how far a write has come, if need be after waiting for its delivery."""
    found = await client.receipt(id)
    if options.timeout:
        await found.wait_async(options.timeout)
    return Json(Progress(id=found.id, state=await found.state_async()))


@calls.post("/sessions/{id:path}/prefetch", response_model=Text)
async def prefetch(client: Client, id: Id, body: bodies.Prefetch) -> Json:
    """Recall what bears on a message."""
    session = body.session(client, id)
    return Json(Text(text=await session.prefetch(body.message, body.budget, body.skip_seen)))


@calls.post("/sessions/{id:path}/search", response_model=documented(list[results.SearchResult]))
async def search(client: Client, id: Id, body: bodies.Search) -> Json:
    """Find excerpts and memories, the best first."""
    session = body.session(client, id)
    return Json(await session.search(body.query, body.limit, body.since, body.until))


@calls.post("/sessions/{id:path}/system_prompt", response_model=Text)
async def system_prompt(
    client: Client,
    id: Id,
    body: Annotated[bodies.InSession, Body(default_factory=bodies.InSession)],
) -> Json:
    """Return the text that tells the model about its memory."""
    return Json(Text(text=await body.session(client, id).system_prompt()))


@calls.post("/sessions/{id:path}/call_tool", response_model=dict[str, Any])
async def call_tool(client: Client, id: Id, body: bodies.ToolCall) -> Json:
    """Run a tool. The result is for the model, so a tool's failure is a 200 with an `error`."""
    return Json(await body.session(client, id).call_tool(body.name, body.arguments))


@calls_with_query.get("/tools", response_model=documented(list[results.ToolSchema]))
async def tools(client: Client, options: Annotated[bodies.Tools, Query()]) -> Json:
    """List the tools that a model can call."""
    return Json(await client.tools(history=options.history))


@calls.post("/sessions", response_model=documented(list[results.SessionSummary]))
async def sessions(
    client: Client, body: Annotated[bodies.ForUser, Body(default_factory=bodies.ForUser)]
) -> Json:
    """List a user's conversations, the latest first."""
    return Json(await client.sessions(body.user_id))


@calls.post("/memories", response_model=documented(list[results.StoredMemory]))
async def memories(
    client: Client, body: Annotated[bodies.ForUser, Body(default_factory=bodies.ForUser)]
) -> Json:
    """List a user's mirrored entries, and the provider's memories."""
    return Json(await client.memories(body.user_id))


@calls.get("/status", response_model=documented(results.Status))
async def status(client: Client) -> Json:
    """Report counts, workers and problems."""
    return Json(await client.status())


@calls.post("/flush", response_model=Flushed)
async def flush(
    client: Client, body: Annotated[bodies.Flush, Body(default_factory=bodies.Flush)]
) -> Json:
    """Try waiting and held work now, and wait until nothing is pending."""
    return Json(Flushed(done=await client.flush(body.timeout, body.index)))


@calls.post("/forget", response_model=documented(results.ForgetReport))
async def forget(client: Client, body: bodies.Forget) -> Json:
    """Erase one session, one user, or all that has a text, here and at the providers."""
    return Json(await client.forget(**dict(body)))


@calls.post("/prune", response_model=documented(results.PruneReport))
async def prune(client: Client, body: bodies.Prune) -> Json:
    """Drop old history that has been delivered."""
    return Json(await client.prune(**dict(body)))


@calls.post("/switch", response_model=documented(results.SwitchReport))
async def switch(client: Client, body: bodies.Switch) -> Json:
    """Change the provider."""
    return Json(await client.switch(**dict(body)))


@calls_with_query.post(
    "/import",
    response_model=documented(results.ImportReport),
    openapi_extra={
        "requestBody": {"required": True, "content": {"application/octet-stream": _FILE}}
    },
)
async def import_history(
    client: Client, request: Request, options: Annotated[bodies.Import, Query()]
) -> Json:
    """Import the body, which is an export or a chat log in JSON or JSON Lines."""
    with TemporaryFile() as file:
        async for chunk in request.stream():
            await asyncio.to_thread(file.write, chunk)
        file.seek(0)
        return Json(await client.import_history(file, **dict(options)))


@calls.post(
    "/export",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/x-ndjson": _FILE}}},
)
async def export_history(
    client: Client, body: Annotated[bodies.Export, Body(default_factory=bodies.Export)]
) -> Response:
    """Answer with the history as JSON Lines, and with its counts in the header Memspool-Report."""
    with ExitStack() as on_failure:
        # A whole file first, so that a failure gets its status, and a slow reader holds no lock.
        file = on_failure.enter_context(TemporaryFile())
        report = await client.export_history(file, user_id=body.user_id)
        on_failure.pop_all()
    headers = {"Content-Length": str(file.tell()), "Memspool-Report": json.dumps(report)}
    return StreamingResponse(_read_and_close(file), 200, headers, "application/x-ndjson")


def _read_and_close(file: BinaryIO) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(_CHUNK):
            yield chunk


@probes.get("/livez", response_model=Probe)
async def livez() -> Json:
    """Pass as long as the server answers. It needs no token."""
    return Json(Probe(ok=True))


@probes.get("/readyz", response_model=Probe, responses={503: errors.DOCUMENTED[503]})
async def readyz(client: Client) -> Json:
    """Pass if the journal is in reach. It needs no token, and says nothing about delivery."""
    with suppress(JournalError):  # its message is for callers who have the token
        if (await client.status())["pending"] is not None:
            return Json(Probe(ok=True))
    raise HTTPException(503, "the journal is out of reach; /v1/status has the cause")
