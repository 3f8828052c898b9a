"""Each integration, on its real framework and that framework's fake model."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from memspool import AsyncClient, Session
from support.frameworks import FACT, LangChain, OpenAIAgents, PydanticAI

pytestmark = pytest.mark.newest

MODES = ("sync", "async", "streamed")
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGCHAIN_TRACING_V2", "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


@pytest.fixture(params=[PydanticAI, OpenAIAgents, LangChain])
def framework(request):
    return installed(request.param)


@pytest.fixture
def client(make_bench, home):
    """Delivers to Holographic, in this process."""
    return make_bench(home).serve().client


def installed(framework):
    pytest.importorskip(framework.package, reason="needs the frameworks; run scripts/check-newest")
    return framework


@pytest.mark.parametrize("mode", MODES)
def test_a_fact_from_one_session_is_in_the_next_ones_request(
    framework, mode, client, home, monkeypatch, caplog
):
    recalls, prefetch = [], Session.prefetch
    monkeypatch.setattr(Session, "prefetch", lambda s, m: recalls.append(m) or prefetch(s, m))
    app = framework(client)
    assert app.say("Remember that my cat is called Miso", "monday", "ada", mode) == "Noted."
    assert app.say("Thanks a lot", "monday", "ada", mode) == "Noted."
    assert app.requests[-1].count("# Memory") == 1
    [asked, _, result, reply], thanks = home.turns()
    assert (asked, reply) == ("Remember that my cat is called Miso", "Noted.")
    assert "fact_id" in json.loads(result)
    assert thanks == ["Thanks a lot", "Noted."]
    assert FACT in home.sql("SELECT payload FROM events WHERE kind = 'sync_turn'")[0][0]
    assert [(each["id"], each["turns"]) for each in client.sessions("ada")] == [("monday", 2)]

    app.requests.clear()
    app.say("Remember what my cat is called?", "tuesday", "ada", mode)
    assert len(app.requests) == 2  # before and after the tool call
    for request in app.requests:
        assert request.count("User: Remember that my cat is called Miso") == 1
        assert request.count("# Memory") == request.count("Be brief.") == 1
    assert len(recalls) == 3
    assert "what my cat is called" in app.history("tuesday")
    assert "memory-context" not in app.history("tuesday")
    assert not [record for record in caplog.records if "integrations" in record.name]


def test_users_stay_apart_in_runs_at_the_same_time(framework, client):
    app = framework(client, history=True)

    async def both():
        await asyncio.gather(
            app.say_async("Remember that my cat is called Miso", "a", "ada"),
            app.say_async("My cat is called Tofu", "b", "bo"),
        )

    asyncio.run(both())
    assert client.flush()
    assert [each["text"] for each in client.memories("ada")] == [FACT]
    assert client.memories("bo") == client.memories() == []
    for user, known, unknown in (("ada", "Miso", "Tofu"), ("bo", "Tofu", "Miso")):
        app.requests.clear()
        app.say("Search for what my cat is called", f"{user} later", user)
        assert app.requests[1].count(known) > app.requests[0].count(known) > 0
        assert unknown not in app.requests[1]
    app.say("What is my cat called?", "nobody's", "")  # an empty id is not the owner's
    assert "memory-context" not in app.requests[-1]
    assert client.sessions() == []


def test_a_broken_journal_costs_only_the_memory(framework, home, caplog):
    home.journal.parent.mkdir()
    home.journal.write_text("no database " * 1000)
    app = framework(AsyncClient(home.path))
    for mode in MODES:
        assert app.say("My cat is called Miso", mode, "ada", mode) == "Noted."
    assert caplog.text.count("A turn could not be stored") == 3
    assert "Miso" not in caplog.text


def test_a_tool_that_breaks_tells_the_model(framework, offline, monkeypatch, home):
    monkeypatch.setattr(Session, "call_tool", lambda *_: 1 / 0)
    app = framework(offline)
    assert app.say("Remember that my cat is called Miso", "s", "ada") == "Noted."
    assert "memory is not available" in app.requests[-1]
    assert len(home.turns()) == 1


def test_the_example_remembers_from_one_run_to_the_next(framework, home):
    command = [sys.executable, EXAMPLES / framework.example]
    environment = {**os.environ, "HERMES_HOME": str(home.configure(autostart=False).path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == ["That is new to me.", "Your cat is called Miso."]


def test_pydantic_ai_records_a_structured_answer_once_it_is_approved(offline, home):
    installed(PydanticAI)
    from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool
    from pydantic_ai.messages import ModelResponse, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from memspool.integrations.pydantic_ai import MemspoolCapability

    calls = iter([ToolCallPart("book", {}, "a"), ToolCallPart("final_result", {"response": [7]})])
    agent = Agent(
        FunctionModel(lambda *_: ModelResponse([next(calls)])),
        tools=[Tool(lambda: "booked", name="book", requires_approval=True)],
        output_type=[list[int], DeferredToolRequests],
        capabilities=[MemspoolCapability(offline)],
    )
    paused = agent.run_sync("Book a seat")
    assert home.turns() == []
    approval = DeferredToolResults(approvals={"a": True})
    agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=approval)
    [turn] = home.turns()
    assert (turn[:3], turn[-1]) == (["Book a seat", "", "booked"], "[7]")


def test_openai_agents_records_neither_a_paused_run_nor_a_blocked_answer(offline, home):
    installed(OpenAIAgents)
    import agents
    from agents.testing import ScriptedModel, assistant_message, function_call

    from memspool.integrations.openai_agents import MemspoolRunner

    @agents.output_guardrail
    def polite(context, agent, output):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=output == "Go away")

    steps = [function_call("book", {}, call_id="a"), *map(assistant_message, ("Done", "Go away"))]
    agent = agents.Agent(
        name="clerk",
        model=ScriptedModel([[step] for step in steps]),
        tools=[agents.function_tool(lambda: "booked", name_override="book", needs_approval=True)],
        output_guardrails=[polite],
    )
    runner = MemspoolRunner(offline)
    paused = runner.run_sync(agent, "Book a seat")
    assert home.turns() == []
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    runner.run_sync(agent, state)
    with pytest.raises(agents.OutputGuardrailTripwireTriggered):
        runner.run_sync(agent, "And another")
    assert home.turns() == [["Book a seat", "", "booked", "Done"]]


def test_openai_agents_keeps_the_apps_filter_and_openais_history_clean(offline):
    app = installed(OpenAIAgents)(offline)
    offline.session("earlier").sync_turn("My cat is called Miso", "Noted.")

    def own(call):
        call.model_data.instructions = "Filtered."
        return call.model_data

    options = {"run_config": {"call_model_input_filter": own}, "conversation_id": "conv_1"}
    app.runner.run_sync(app.agent, "What is my cat called?", **options)
    [call] = app.agent.model.calls
    assert call.system_instructions.startswith("Filtered.")
    assert "Miso" in call.system_instructions
    assert "Miso" not in str(call.input)
    assert offline.sessions()[0]["id"] == "conv_1"


def test_langchain_takes_the_user_from_the_context_and_needs_no_thread(offline, home):
    installed(LangChain)
    from langchain.agents import create_agent

    from memspool.integrations.langchain import MemspoolMiddleware

    model = LangChain(offline).model
    agent = create_agent(model, middleware=[MemspoolMiddleware(offline)])
    said = {"messages": [("user", "Hello"), ("user", "My cat is called Miso")]}
    first = agent.invoke(said, context={"user_id": "ada"})
    agent.invoke({"messages": [*first["messages"], ("user", "Bye")]}, context={"user_id": "ada"})
    assert [each["turns"] for each in offline.sessions("ada")] == [2]
    assert home.turns() == [["Hello\n\nMy cat is called Miso", "Noted."], ["Bye", "Noted."]]


def test_the_manuals_langgraph_node_remembers(offline):
    app = installed(LangChain)(offline)
    from langchain_core.messages import HumanMessage
    from langgraph.graph import MessagesState, StateGraph

    page = (EXAMPLES.parent / "docs" / "frameworks.md").read_text()
    [node] = [block for block in page.split("```") if block.startswith("py\ndef answer")]
    names = {"client": offline, "model": app.model, "HumanMessage": HumanMessage}
    exec(node.removeprefix("py"), names)
    graph = StateGraph(MessagesState).add_node(names["answer"]).set_entry_point("answer").compile()
    graph.invoke(*app.arguments("My cat is called Miso", "monday", "ada"))
    graph.invoke(*app.arguments("What is my cat called?", "friday", "ada"))
    assert "User: My cat is called Miso" in app.requests[-1]


def test_a_question_that_is_trimmed_away_during_its_turn_is_still_recorded(offline, home):
    pydantic_app, langchain_app = installed(PydanticAI)(offline), installed(LangChain)(offline)
    from langchain.agents import create_agent
    from langchain.agents.middleware import SummarizationMiddleware
    from pydantic_ai.capabilities import ProcessHistory

    from memspool.integrations.langchain import MemspoolMiddleware

    asked = "Remember that my cat is called Miso"
    for user in (None, "bo"):
        offline.session(f"earlier {user}", user).sync_turn("My cat is a tabby", "Noted.")
    pydantic_app.agent.run_sync(asked, capabilities=[ProcessHistory(lambda history: history[-2:])])
    model = langchain_app.model
    summaries = SummarizationMiddleware(model, trigger=("messages", 3), keep=("messages", 2))
    agent = create_agent(model, middleware=[summaries, MemspoolMiddleware(offline)])
    result = agent.invoke({"messages": [("user", asked)]}, context={"user_id": "bo"})
    assert list(result) == ["messages"]
    assert asked not in str(result)
    assert [(turn[0], len(turn)) for turn in home.turns()[2:]] == [(asked, 4)] * 2
    assert "tabby" in pydantic_app.requests[-1]
    assert "tabby" in langchain_app.requests[-1]
