"""The same small chat application in each framework, on the framework's own fake model.

The model calls a memory tool when a message starts with "Remember" or "Search", and then says
"Noted.". `requests` has all that it was sent, as text.
"""

import asyncio
import json
import uuid

FACT = "The cat is Miso"
TOOL_CALLS = {
    "Remember": ("fact_store", {"action": "add", "content": FACT}),
    "Search": ("memspool_search", {"query": "my cat is called"}),
}


def tool_call_for(last_message):
    return TOOL_CALLS.get(last_message.split()[0]) if isinstance(last_message, str) else None


class App:
    def say(self, text, chat, user, mode="sync"):
        if mode == "sync":
            return self.say_sync(text, chat, user)
        run = self.say_async if mode == "async" else self.say_streamed
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(run(text, chat, user))


class PydanticAI(App):
    package, example = "pydantic_ai", "with_pydantic_ai.py"

    def __init__(self, client, **options):
        from pydantic_ai import Agent
        from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import DeltaToolCall, FunctionModel

        from memspool.integrations.pydantic_ai import MemspoolCapability

        def decide(messages, info):
            parts = [str(getattr(part, "content", "")) for m in messages for part in m.parts]
            self.requests.append("\n".join([info.instructions, *parts]))
            return tool_call_for(messages[-1].parts[-1].content)

        def answer(messages, info):
            call = decide(messages, info)
            return ModelResponse([ToolCallPart(*call) if call else TextPart("Noted.")])

        async def stream(messages, info):
            if call := decide(messages, info):
                yield {0: DeltaToolCall(call[0], json.dumps(call[1]))}
            else:
                yield "Not"
                yield "ed."

        self.requests, self.chats = [], {}
        self.agent = Agent(
            FunctionModel(answer, stream_function=stream),
            instructions="Be brief.",
            capabilities=[MemspoolCapability(client, **options)],
        )

    def options(self, chat, user):
        return {"message_history": self.chats.get(chat), "conversation_id": chat, "user_id": user}

    def say_sync(self, text, chat, user):
        result = self.agent.run_sync(text, **self.options(chat, user))
        self.chats[chat] = result.all_messages()
        return result.output

    async def say_async(self, text, chat, user):
        result = await self.agent.run(text, **self.options(chat, user))
        self.chats[chat] = result.all_messages()
        return result.output

    async def say_streamed(self, text, chat, user):
        async with self.agent.run_stream(text, **self.options(chat, user)) as result:
            pieces = [piece async for piece in result.stream_text(delta=True)]
        self.chats[chat] = result.all_messages()
        return "".join(pieces)

    def history(self, chat):
        from pydantic_ai.messages import ModelMessagesTypeAdapter

        return ModelMessagesTypeAdapter.dump_json(self.chats[chat]).decode()


class OpenAIAgents(App):
    package, example = "agents", "with_openai_agents.py"

    def __init__(self, client, **options):
        from agents import Agent, set_tracing_disabled
        from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

        from memspool.integrations.openai_agents import MemspoolRunner

        def answer(request):
            self.requests.append(f"{request.system_instructions}\n{request.input}")
            call, id = tool_call_for(request.input[-1].get("content")), uuid.uuid4().hex
            if call:
                return [function_call(*call, call_id=id)]
            return [assistant_message("Noted.", item_id=id)]

        set_tracing_disabled(True)
        self.requests, self.chats = [], {}
        self.runner = MemspoolRunner(client, **options)
        model = ScriptedModel([ModelStep.respond(answer) for _ in range(20)])
        self.agent = Agent(
            "helper", instructions="Be brief.", model=model, tools=self.runner.tools()
        )

    def options(self, chat, user):
        from agents import SQLiteSession

        return {"session": self.chats.setdefault(chat, SQLiteSession(chat)), "user_id": user}

    def say_sync(self, text, chat, user):
        return self.runner.run_sync(self.agent, text, **self.options(chat, user)).final_output

    async def say_async(self, text, chat, user):
        return (await self.runner.run(self.agent, text, **self.options(chat, user))).final_output

    async def say_streamed(self, text, chat, user):
        result = self.runner.run_streamed(self.agent, text, **self.options(chat, user))
        raw = [e.data async for e in result.stream_events() if e.type == "raw_response_event"]
        return "".join(e.delta for e in raw if e.type == "response.output_text.delta")

    def history(self, chat):
        return str(asyncio.run(self.chats[chat].get_items()))


class LangChain(App):
    package, example = "langchain", "with_langchain.py"

    def __init__(self, client, **options):
        from langchain.agents import create_agent
        from langchain_core.language_models import GenericFakeChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.outputs import ChatGeneration, ChatResult
        from langgraph.checkpoint.memory import InMemorySaver

        from memspool.integrations.langchain import MemspoolMiddleware

        self.requests = requests = []

        class Model(GenericFakeChatModel):
            def bind_tools(self, tools, **_):
                return self

            def _generate(self, messages, *_, **__):
                requests.append("\n".join(message.text for message in messages))
                reply = AIMessage("Noted.")
                if call := tool_call_for(messages[-1].content):
                    use = {"name": call[0], "args": call[1], "id": uuid.uuid4().hex}
                    reply = AIMessage("", tool_calls=[use])
                return ChatResult(generations=[ChatGeneration(message=reply)])

        # The fake's own streaming drops tool calls, so the graph streams whole messages.
        self.model = Model(messages=iter(()), disable_streaming=True)
        self.agent = create_agent(
            self.model,
            system_prompt="Be brief.",
            middleware=[MemspoolMiddleware(client, **options)],
            checkpointer=InMemorySaver(),
        )

    def arguments(self, text, chat, user):
        return {"messages": [("user", text)]}, {
            "configurable": {"thread_id": chat, "user_id": user}
        }

    def say_sync(self, *said):
        return self.agent.invoke(*self.arguments(*said))["messages"][-1].text

    async def say_async(self, *said):
        return (await self.agent.ainvoke(*self.arguments(*said)))["messages"][-1].text

    async def say_streamed(self, *said):
        stream = self.agent.astream(*self.arguments(*said), stream_mode="messages")
        return "".join([message.text async for message, _ in stream if message.type != "tool"])

    def history(self, chat):
        return str(list(self.agent.get_state_history({"configurable": {"thread_id": chat}})))
