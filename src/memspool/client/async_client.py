"""`Client` and `Session` for asyncio. Each call runs the method of the same name in a thread."""

import os
import threading
import time
from collections.abc import Callable, Coroutine, Generator, Mapping
from contextvars import copy_context
from functools import partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from memspool.client.client import RETRY_NOW_SECONDS, AgentContext, Client
from memspool.client.session import Session
from memspool.client.threads import Threads, finished
from memspool.ingest import arguments

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S")

Awaited = Coroutine[Any, Any, T]

_DEEPEST = 100  # more than an event may have


class _Lazy(Generic[T]):
    """A value that the first thread to need it makes. After a failure, the next tries again."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self.made: T | None = None

    def __call__(self) -> T:
        with self._lock:
            if self.made is None:
                self.made = self._make()
            return self.made


class _AsyncWrapper(Generic[S]):
    _blocking: _Lazy[S]

    @property
    def _threads(self) -> Threads:
        raise NotImplementedError

    def _bound(self, method: Callable[..., T], /, *args: Any, **kwargs: Any) -> Callable[[], T]:
        """Prepare a call, with a copy of its arguments as they are now."""
        given, named = _copy((args, kwargs), {})
        context = copy_context()  # which has the caller's trace
        return lambda: context.run(method, self._blocking(), *given, **named)


def _waiting(
    method: Callable[Concatenate[S, P], T],
) -> Callable[Concatenate[_AsyncWrapper[S], P], Awaited[T]]:
    @wraps(method)
    def call(self: _AsyncWrapper[S], /, *args: P.args, **kwargs: P.kwargs) -> Awaited[T]:
        return self._threads.run(self._bound(method, *args, **kwargs))

    return call


def _writing(
    method: Callable[Concatenate[Session, P], T],
) -> Callable[Concatenate["AsyncSession", P], Awaited[T]]:
    @wraps(method)
    def call(self: "AsyncSession", /, *args: P.args, **kwargs: P.kwargs) -> Awaited[T]:
        return self._threads.write(self._id, self._bound(method, *args, **kwargs))

    return call


def _after_writes(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Awaited[T]]:
    @wraps(method)
    def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> Awaited[T]:
        earlier, bound = self._threads.last_writes(), self._bound(method, *args, **kwargs)

        async def in_turn() -> T:
            await finished(*earlier)
            return await self._threads.run(bound)

        return in_turn()

    return call


class AsyncSession(_AsyncWrapper[Session]):
    """`Session` for asyncio. A write is queued when it is called, and then always made."""

    def __init__(self, client: "AsyncClient", id: str, make: Callable[[], Session]) -> None:
        self._client = client
        self._id = id
        self._blocking = _Lazy(make)

    system_prompt = _waiting(Session.system_prompt)
    prefetch = _waiting(Session.prefetch)
    search = _waiting(Session.search)
    sync_turn = _writing(Session.sync_turn)
    mirror = _writing(Session.mirror)
    pre_compress = _writing(Session.pre_compress)
    end = _writing(Session.end)
    _begin_tool = _writing(Session._begin_tool)

    def call_tool(
        self, name: str, arguments: Mapping[str, Any] | str | None = None
    ) -> Awaited[dict[str, Any]]:
        """Run a tool. The call keeps its place among the writes, and does not hold them up."""
        begun = self._begin_tool(name, arguments)

        async def answer() -> dict[str, Any]:
            return await self._threads.run(await begun)

        return answer()

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self._threads.run(self._blocking).__await__()
        return self

    @property
    def _threads(self) -> Threads:
        return self._client._threads


class AsyncClient(_AsyncWrapper[Client]):
    """`Client` for asyncio. It opens the home in `async with`, or else with its first call."""

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        provider_settings: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        keywords = _copy({"provider_settings": provider_settings, **settings}, {})
        self._blocking = _Lazy(partial(Client, home, **keywords))
        self._by_process: dict[int, Threads] = {}  # no thread crosses a fork

    @classmethod
    def _on(cls, client: Client) -> Self:
        """Make the asyncio form of a client that is already open."""
        made = cls()
        made._blocking.made = client
        return made

    tools = _waiting(Client.tools)
    receipt = _waiting(Client.receipt)
    status = _after_writes(Client.status)
    sessions = _after_writes(Client.sessions)
    memories = _after_writes(Client.memories)
    import_history = _after_writes(Client.import_history)
    export_history = _after_writes(Client.export_history)
    switch = _after_writes(Client.switch)
    forget = _after_writes(Client.forget)
    prune = _after_writes(Client.prune)
    _flush = _after_writes(Client.flush)

    def session(
        self,
        id: str,
        user_id: str | None = None,
        platform: str = "cli",
        *,
        agent_context: AgentContext = "primary",
        title: str | None = None,
        capture: bool | None = None,
    ) -> AsyncSession:
        """Start or resume a conversation. Awaiting the result checks the arguments at once."""
        options = {"agent_context": agent_context, "title": title, "capture": capture}
        make = self._bound(Client.session, id, user_id, platform, **options)
        return AsyncSession(self, arguments.name(id, "id"), make)

    async def flush(self, timeout: float = 30, index: bool = False) -> bool:
        """Do `Client.flush` in rounds, so that a cancelled one does not go on in its thread."""
        deadline = time.monotonic() + arguments.seconds(timeout, "timeout")
        while deadline - (started := time.monotonic()) > RETRY_NOW_SECONDS:
            done = await self._flush(RETRY_NOW_SECONDS, index)
            if done or time.monotonic() - started < RETRY_NOW_SECONDS:
                return done  # a round that ends early saw no use in waiting
        return await self._flush(max(deadline - started, 0), index)

    async def close(self) -> None:
        """Release connections, once the writes that were called are on disk."""
        await finished(*self._threads.last_writes())
        if client := self._blocking.made:
            await self._threads.run(client.close)

    async def __aenter__(self) -> Self:
        await self._threads.run(self._blocking)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @property
    def _threads(self) -> Threads:
        pid = os.getpid()
        return self._by_process.get(pid) or self._by_process.setdefault(pid, Threads())


def _copy(value: Any, seen: dict[int, Any], depth: int = 0) -> Any:
    """Copy containers, and share text. Unlike `deepcopy`, it is quick on any input."""
    if isinstance(value, str) or depth > _DEEPEST or not isinstance(value, Mapping | list | tuple):
        return value
    if id(value) not in seen:
        seen[id(value)] = value, value  # for one that contains itself
        if isinstance(value, Mapping):
            copy: Any = {key: _copy(item, seen, depth + 1) for key, item in value.items()}
        else:
            copy = [_copy(item, seen, depth + 1) for item in value]
        seen[id(value)] = value, copy
    return seen[id(value)][1]
