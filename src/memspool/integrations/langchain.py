"""Memory for a LangChain agent: `create_agent(model, middleware=[MemspoolMiddleware(client)])`."""

import asyncio
import threading
import uuid
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, NotRequired

from memspool.client.async_client import AsyncClient
from memspool.client.client import Client
from memspool.integrations.memory import Chat, Memory, missing_extra
from memspool.results import ToolSchema

try:
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
    from langchain.agents.middleware.types import PrivateStateAttr
    from langchain.tools import ToolRuntime
    from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage
    from langchain_core.tools import StructuredTool
    from langgraph.config import get_config
    from langgraph.runtime import Runtime, get_runtime
except ImportError as error:
    raise missing_extra("langchain") from error

__all__ = ["MemspoolMiddleware"]

_TURNS_KEPT = 1000  # a run that fails never says that its turn is over


class _State(AgentState[Any]):
    """Ids that outlast a pause for approval, and a summary that replaces their messages."""

    memspool_first_id: NotRequired[Annotated[str, PrivateStateAttr]]
    memspool_question_id: NotRequired[Annotated[str | None, PrivateStateAttr]]


class _Turn(NamedTuple):
    """What a turn's first request found. It stays out of the state, which is stored."""

    system_prompt: str
    context: str
    question: list[AnyMessage]


class MemspoolMiddleware(AgentMiddleware[_State, Any]):
    """Gives each run recall and the memory tools, and records it when it has finished.

    `thread_id` in the run's `configurable` names the conversation. `user_id`, there or in the run's
    context, names the user. `history` adds the tools that search and forget that user's history.
    """

    state_schema = _State

    def __init__(self, client: Client | AsyncClient, *, history: bool = False) -> None:
        super().__init__()
        self._memory = Memory(client, history=history)
        self.tools = [self._tool(schema) for schema in self._memory.tools()]
        self._turns: OrderedDict[tuple[Chat, str | None], _Turn] = OrderedDict()
        self._lock = threading.Lock()

    def before_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        messages = state["messages"]
        first = state.get("memspool_first_id") or (messages[0].id if messages else uuid.uuid4())
        question = next((each.id for each in reversed(messages) if each.type == "human"), None)
        return {"memspool_first_id": str(first), "memspool_question_id": question}

    async def abefore_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        return self.before_agent(state, runtime)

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

    def after_agent(self, state: _State, runtime: Runtime[Any]) -> None:
        chat, messages, question_id = _chat(state), state["messages"], _question_id(state)
        with self._lock:
            turn = self._turns.pop((chat, question_id), None)
        since = _position(messages, question_id)
        if since is None and turn and turn.question:  # a summary has taken its place
            messages, since = [*turn.question, *messages], 0
        if messages:
            key, output = f"{question_id}:{messages[-1].id}", state.get("structured_response")
            since = len(messages) if since is None else since
            self._memory.record(chat, messages, since=since, output=output, key=key)

    async def aafter_agent(self, state: _State, runtime: Runtime[Any]) -> None:
        await asyncio.to_thread(self.after_agent, state, runtime)

    def _with_recall(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        """Add the recall to this request alone, so that the graph's state never has it."""
        prompt, context, _ = self._turn(request.state)
        messages, system = list(request.messages), request.system_message
        if context:
            position = _position(messages, _question_id(request.state))
            messages.insert(position or 0, HumanMessage(context))
        if prompt and system is None:
            system = SystemMessage(prompt)
        elif prompt and system is not None:
            own, block = system.content, {"type": "text", "text": prompt}
            both = f"{own}\n\n{prompt}" if isinstance(own, str) else [*own, block]
            system = system.model_copy(update={"content": both})
        return request.override(messages=messages, system_message=system)

    def _turn(self, state: Mapping[str, Any]) -> _Turn:
        """Recall at a turn's first request, and give the same to its later ones."""
        chat, messages, question_id = _chat(state), state["messages"], _question_id(state)
        if (turn := self._turns.get((chat, question_id))) is None:
            question = [each for each in messages if each.id == question_id]
            context = self._memory.recall(chat, messages)
            turn = _Turn(self._memory.system_prompt(chat), context, question)
            with self._lock:
                self._turns[chat, question_id] = turn
                if len(self._turns) > _TURNS_KEPT:
                    self._turns.popitem(last=False)
        return turn

    def _tool(self, schema: ToolSchema) -> StructuredTool:
        name, description, parameters = schema["name"], schema["description"], schema["parameters"]

        def call(runtime: ToolRuntime[Any, Any], **arguments: Any) -> dict[str, Any]:
            return self._memory.call_tool(_chat(runtime.state), name, arguments)

        return StructuredTool(name=name, description=description, args_schema=parameters, func=call)


def _chat(state: Mapping[str, Any]) -> Chat:
    """Return the running graph's conversation. With no thread, its first message names it."""
    configured, runtime = get_config().get("configurable", {}), get_runtime()
    signed_in = runtime.server_info and runtime.server_info.user
    users = (
        _user_in(runtime.context),
        configured.get("user_id"),
        signed_in.identity if signed_in else None,
    )
    session_id = configured.get("thread_id") or state.get("memspool_first_id") or uuid.uuid4()
    return Chat(str(session_id), next((user for user in users if user is not None), None))


def _user_in(context: object) -> Any:
    if isinstance(context, Mapping):
        return context.get("user_id")
    return getattr(context, "user_id", None)


def _question_id(state: Mapping[str, Any]) -> str | None:
    return state.get("memspool_question_id")


def _position(messages: Sequence[AnyMessage], id: str | None) -> int | None:
    return next((i for i in reversed(range(len(messages))) if messages[i].id == id), None)
