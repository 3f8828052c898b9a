"""An agent of the OpenAI Agents SDK with memory. It needs the extra `openai-agents`, and no key.

HERMES_HOME=/tmp/agent python examples/with_openai_agents.py
memspool down --home /tmp/agent
"""

from agents import Agent, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message

from memspool import Client
from memspool.integrations.openai_agents import MemspoolRunner


def answer(request):
    """Stands in for your language model. It knows only what is in its request."""
    knows = "User: My cat is called Miso" in str(request.input)
    return [assistant_message("Your cat is called Miso." if knows else "That is new to me.")]


set_tracing_disabled(True)
model = ScriptedModel([ModelStep.respond(answer)] * 2)

with Client() as client:
    runner = MemspoolRunner(client)
    agent = Agent(name="Assistant", model=model, tools=runner.tools())

    for chat, message in ("monday", "My cat is called Miso"), ("friday", "What is my cat called?"):
        print(runner.run_sync(agent, message, session_id=chat, user_id="ada").final_output)
