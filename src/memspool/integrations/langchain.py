"""Memory for a LangChain agent: `create_agent(model, middleware=[MemspoolMiddleware(client)])`."""

import asyncio
import threading
import uuid
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from memspool.client.async_client import AsyncClient
from memspool.client.client import Client
from memspool.integrations.memory import Chat, Memory, missing_extra
from memspool.results import ToolSchema

try:
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
    from langchain.tools import ToolRuntime
    from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage
    from langchain_core.tools import StructuredTool
    from langgraph.config import get_config
    from langgraph.runtime import Runtime, get_runtime
except ImportError as error:
    raise missing_extra("langchain") from error

__all__ = ["MemspoolMiddleware"]

_TURNS_KEPT = 1000  # a run that fails never says that its turn is over


class MemspoolMiddleware(AgentMiddleware[AgentState[Any], Any]):
    """Gives each run recall and the memory tools, and records it when it has finished.

    `thread_id` in the run's `configurable` names the conversation. `user_id`, there or in the run's
    context, names the user. `history` adds the tools that search and forget that user's history.
    """

    def __init__(self, client: Client | AsyncClient, *, history: bool = False) -> None:
        super().__init__()
        self._memory = Memory(client, history=history)
        self.tools = [self._tool(schema) for schema in self._memory.tools()]
        # Kept here and not in the graph's state, which is checkpointed and streamed.
        self._recalled: OrderedDict[tuple[Chat, str | None], tuple[str, str]] = OrderedDict()
        self._lock = threading.Lock()

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(self._with_recall(request))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await handler(await asyncio.to_thread(self._with_recall, request))

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        messages = state["messages"]
        chat, question = _chat(messages), _question_id(messages)
        with self._lock:
            self._recalled.pop((chat, question), None)
        if messages:
            key, output = f"{question}:{messages[-1].id}", state.get("structured_response")
            self._memory.record(chat, messages, since=len(messages), output=output, key=key)

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        await asyncio.to_thread(self.after_agent, state, runtime)

    def _with_recall(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        """Add the recall to this request alone, so that the graph's state never has it."""
        prompt, context = self._recall(request.state["messages"])
        messages, system = list(request.messages), request.system_message
        if context:
            messages.insert(_last_question(messages) or 0, HumanMessage(context))
        if prompt and system is None:
            system = SystemMessage(prompt)
        elif prompt and system is not None:
            own, block = system.content, {"type": "text", "text": prompt}
            both = f"{own}\n\n{prompt}" if isinstance(own, str) else [*own, block]
            system = system.model_copy(update={"content": both})
        return request.override(messages=messages, system_message=system)

    def _recall(self, messages: Sequence[AnyMessage]) -> tuple[str, str]:
        """Return the system prompt and the context, as they were at this turn's first request."""
        turn = chat, _ = _chat(messages), _question_id(messages)
        if (recalled := self._recalled.get(turn)) is None:
            recalled = self._memory.system_prompt(chat), self._memory.recall(chat, messages)
            with self._lock:
                self._recalled[turn] = recalled
                if len(self._recalled) > _TURNS_KEPT:
                    self._recalled.popitem(last=False)
        return recalled

    def _tool(self, schema: ToolSchema) -> StructuredTool:
        name = schema["name"]

        def call(runtime: ToolRuntime[Any, Any], **arguments: Any) -> dict[str, Any]:
            return self._memory.call_tool(_chat(runtime.state["messages"]), name, arguments)

        return StructuredTool(
            name=name,
            description=schema["description"],
            args_schema=schema["parameters"],
            func=call,
        )


def _chat(messages: Sequence[AnyMessage]) -> Chat:
    """Return the running graph's conversation. With no thread, its first message names it."""
    configured, runtime = get_config().get("configurable", {}), get_runtime()
    context = runtime.context
    signed_in = runtime.server_info and runtime.server_info.user
    users = (
        context.get("user_id")
        if isinstance(context, Mapping)
        else getattr(context, "user_id", None),
        configured.get("user_id"),
        signed_in.identity if signed_in else None,
    )
    session_id = configured.get("thread_id") or (messages and messages[0].id) or uuid.uuid4()
    return Chat(str(session_id), next((user for user in users if user is not None), None))


def _last_question(messages: Sequence[AnyMessage]) -> int | None:
    return next((i for i in reversed(range(len(messages))) if messages[i].type == "human"), None)


def _question_id(messages: Sequence[AnyMessage]) -> str | None:
    position = _last_question(messages)
    return None if position is None else messages[position].id
