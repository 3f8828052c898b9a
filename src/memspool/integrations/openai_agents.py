"""Memory for the OpenAI Agents SDK: `MemspoolRunner(client)` takes the place of its `Runner`.

The SDK's hooks will not do for this. They report an answer before a guardrail has passed it, and a
run has room for one set only, which is the application's.
"""

import asyncio
import inspect
import json
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import Any

from memspool.client.async_client import AsyncClient
from memspool.client.client import Client
from memspool.integrations.memory import Chat, Memory, missing_extra
from memspool.results import ToolSchema

try:
    from agents import (
        Agent,
        FunctionTool,
        ItemHelpers,
        RunConfig,
        Runner,
        RunResult,
        RunResultStreaming,
        RunState,
        StreamEvent,
        Tool,
        ToolApprovalItem,
        TResponseInputItem,
    )
    from agents.run_config import CallModelData, ModelInputData
except ImportError as error:
    raise missing_extra("openai-agents") from error

__all__ = ["MemspoolRunner"]

Input = str | list[TResponseInputItem] | RunState[Any]

_KEPT_BY_OPENAI = ("conversation_id", "previous_response_id", "auto_previous_response_id")
_NO_RUN = {"error": "The memory tools work only in a run that MemspoolRunner has started."}
_current: ContextVar["_Run | None"] = ContextVar("memspool_run", default=None)


class MemspoolRunner:
    """Runs an agent with recall, and records the run when it has finished.

    Its methods take the keywords of `Runner`, and `user_id` and `session_id`. The latter defaults
    to the id of the SDK's `session`. `history` adds the tools that search and forget that user's
    history.
    """

    def __init__(self, client: Client | AsyncClient, *, history: bool = False) -> None:
        self._memory = Memory(client, history=history)

    def tools(self) -> list[Tool]:
        """Return the memory tools, for any agent's `tools`. They act for the user of each run."""
        return [self._tool(schema) for schema in self._memory.tools()]

    async def run(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        """Do `Runner.run` with memory."""
        with _Run(self._memory, input, options).current() as run:
            result = await Runner.run(starting_agent, input, **run.options)
        await asyncio.to_thread(run.record, result)
        return result

    def run_sync(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        """Do `Runner.run_sync` with memory."""
        with _Run(self._memory, input, options).current() as run:
            result = Runner.run_sync(starting_agent, input, **run.options)
        run.record(result)
        return result

    def run_streamed(
        self, starting_agent: Agent[Any], input: Input, **options: Any
    ) -> RunResultStreaming:
        """Do `Runner.run_streamed` with memory. The turn is recorded as `stream_events` ends."""
        with _Run(self._memory, input, options).current() as run:
            result = Runner.run_streamed(starting_agent, input, **run.options)
        stream: Any = result.stream_events

        async def stream_and_record(*args: Any, **kwargs: Any) -> AsyncIterator[StreamEvent]:
            async with aclosing(stream(*args, **kwargs)) as events:
                async for event in events:
                    yield event
            await asyncio.to_thread(run.record, result)

        result.stream_events = stream_and_record  # type: ignore[method-assign]
        return result

    def _tool(self, schema: ToolSchema) -> FunctionTool:
        name = schema["name"]

        async def call(_: object, arguments: str) -> str:
            if (run := _current.get()) is None:
                return json.dumps(_NO_RUN)
            result = await asyncio.to_thread(self._memory.call_tool, run.chat, name, arguments)
            return json.dumps(result, ensure_ascii=False)

        # A strict schema would make every parameter required.
        description, parameters = schema["description"], schema["parameters"]
        return FunctionTool(name, description, parameters, call, strict_json_schema=False)


class _Run:
    """One run: whose it is, what was recalled for it, and the options that `Runner` gets."""

    def __init__(self, memory: Memory, input: Input, options: dict[str, Any]) -> None:
        self._memory = memory
        self._key = str(uuid.uuid4())
        self._user_id = options.pop("user_id", None)
        self._session_id = options.pop("session_id", None)
        self._input = None if isinstance(input, RunState) else _as_list(input)
        self._recalled: tuple[str, str] | None = None
        given = options.get("run_config") or {}
        self._config = RunConfig(**given) if isinstance(given, dict) else given
        config = replace(self._config, call_model_input_filter=self._with_recall)
        self.options = {**options, "run_config": config}

    @cached_property
    def chat(self) -> Chat:
        """The conversation. Some of the SDK's sessions have no id until the run has begun."""
        session_id = (
            self._session_id
            or getattr(self.options.get("session"), "session_id", None)
            or self.options.get("conversation_id")
            or self._config.group_id
        )
        return Chat(session_id or self._key, self._user_id)

    @contextmanager
    def current(self) -> Iterator["_Run"]:
        """Let the tools know this run, in the tasks that are started meanwhile too."""
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    def record(self, result: RunResult | RunResultStreaming) -> None:
        """Record the run, unless it was cancelled or awaits an approval."""
        if result.final_output is None:
            return
        # A handoff may rewrite the result's own copy of the input.
        given = _as_list(result.input) if self._input is None else self._input
        new = [i.to_input_item() for i in result.new_items if not isinstance(i, ToolApprovalItem)]
        self._memory.record(
            self.chat, [*given, *new], since=len(given), output=result.final_output, key=self._key
        )

    async def _with_recall(self, call: CallModelData[Any]) -> ModelInputData:
        """Add the recall to this request alone, after the application's own filter."""
        data = call.model_data
        if own := self._config.call_model_input_filter:
            data = await filtered if inspect.isawaitable(filtered := own(call)) else filtered
        if self._recalled is None:
            self._recalled = await asyncio.to_thread(self._recall, data.input)
        prompt, context = self._recalled
        items, instructions = list(data.input), [data.instructions, prompt]
        if any(self.options.get(name) for name in _KEPT_BY_OPENAI):
            instructions.append(context)  # the server would add any input to the history
        elif context:
            asked = (i for i in reversed(range(len(items))) if items[i].get("role") == "user")
            items.insert(next(asked, 0), {"role": "user", "content": context})
        return ModelInputData(items, "\n\n".join(filter(None, instructions)) or None)

    def _recall(self, items: list[TResponseInputItem]) -> tuple[str, str]:
        return self._memory.system_prompt(self.chat), self._memory.recall(self.chat, items)


def _as_list(input: str | list[TResponseInputItem]) -> list[TResponseInputItem]:
    return list(ItemHelpers.input_to_new_input_list(input))
