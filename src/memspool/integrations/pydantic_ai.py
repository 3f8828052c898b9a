"""Memory for a pydantic-ai agent: `Agent(model, capabilities=[MemspoolCapability(client)])`."""

import asyncio
import uuid
from dataclasses import replace
from typing import Any

from memspool.client.async_client import AsyncClient
from memspool.client.client import Client
from memspool.integrations.memory import Chat, Memory, missing_extra
from memspool.results import ToolSchema

try:
    from pydantic_ai import AgentRunResult, DeferredToolRequests, FunctionToolset, RunContext, Tool
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.messages import ModelMessage, ModelRequest, UserPromptPart
    from pydantic_ai.models import ModelRequestContext
except ImportError as error:
    raise missing_extra("pydantic-ai") from error

__all__ = ["MemspoolCapability"]


class MemspoolCapability(AbstractCapability[Any]):
    """Gives each run recall and the memory tools, and records it when it has finished.

    A run's `user_id` and `conversation_id` say whose memory that is. `history` adds the tools that
    search and forget that user's history.
    """

    def __init__(self, client: Client | AsyncClient, *, history: bool = False) -> None:
        super().__init__()
        self._memory = Memory(client, history=history)

    @classmethod
    def get_serialization_name(cls) -> None:
        """Keep it out of agent specs, which cannot hold a client."""

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        chat = Chat(ctx.conversation_id or str(uuid.uuid4()), ctx.user_id)
        return await asyncio.to_thread(_Run, self._memory, chat)


class _Run(AbstractCapability[Any]):
    """The capability within one run. Making it may block, as it asks the client."""

    def __init__(self, memory: Memory, chat: Chat) -> None:
        super().__init__()
        self._memory = memory
        self._chat = chat
        self._tools = memory.tools()
        self._system_prompt = memory.system_prompt(chat)
        self._context: str | None = None
        self._question: list[UserPromptPart] = []

    def get_instructions(self) -> str | None:
        return self._system_prompt or None

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset([self._tool(schema) for schema in self._tools])

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Add the recall to this request alone, so that the run's history never has it."""
        messages = request_context.messages
        if self._context is None:
            self._question = next(filter(None, map(_prompts_in, reversed(ctx.messages))), [])
            self._context = await asyncio.to_thread(self._memory.recall, self._chat, messages)
        request_context.messages = _with_context(messages, self._context)
        return request_context

    async def after_run(
        self, ctx: RunContext[Any], *, result: AgentRunResult[Any]
    ) -> AgentRunResult[Any]:
        # A run that only compacts the history asks no model, and one that awaits approval goes on.
        if self._context is not None and not isinstance(result.output, DeferredToolRequests):
            messages, new = result.all_messages(), result.new_messages()
            since = len(messages) - len(new)
            asked_at = {part.timestamp for each in messages for part in _prompts_in(each)}
            if self._question and self._question[-1].timestamp not in asked_at:
                # The history was trimmed during the run.
                messages, since = [ModelRequest(self._question), *new], 0
            await asyncio.to_thread(
                self._memory.record,
                self._chat,
                messages,
                since=since,
                output=result.output,
                key=result.run_id,
            )
        return result

    def _tool(self, schema: ToolSchema) -> Tool[Any]:
        name = schema["name"]

        def call(**arguments: Any) -> dict[str, Any]:
            return self._memory.call_tool(self._chat, name, arguments)

        return Tool.from_schema(call, name, schema["description"], schema["parameters"])


def _with_context(messages: list[ModelMessage], context: str) -> list[ModelMessage]:
    """Return a copy of the messages, with the context before the user's latest prompt."""
    if not context:
        return messages
    prompted = (i for i in reversed(range(len(messages))) if _prompts_in(messages[i]))
    position = next(prompted, 0)
    if not isinstance(request := messages[position], ModelRequest):
        return [ModelRequest([UserPromptPart(context)]), *messages]
    parts, prompts = list(request.parts), _prompts_in(request)
    parts.insert(parts.index(prompts[-1]) if prompts else len(parts), UserPromptPart(context))
    return [*messages[:position], replace(request, parts=parts), *messages[position + 1 :]]


def _prompts_in(message: ModelMessage) -> list[UserPromptPart]:
    return [part for part in message.parts if isinstance(part, UserPromptPart)]
