"""A pydantic-ai agent with memory. It needs the extra `pydantic-ai`, and no API key.

HERMES_HOME=/tmp/agent python examples/with_pydantic_ai.py
memspool down --home /tmp/agent
"""

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from memspool import Client
from memspool.integrations.pydantic_ai import MemspoolCapability


def model(messages, info):
    """Stands in for your language model. It knows only what is in its request."""
    knows = "User: My cat is called Miso" in str(messages)
    return ModelResponse([TextPart("Your cat is called Miso." if knows else "That is new to me.")])


with Client() as client:
    agent = Agent(FunctionModel(model), capabilities=[MemspoolCapability(client)])

    for chat, message in ("monday", "My cat is called Miso"), ("friday", "What is my cat called?"):
        print(agent.run_sync(message, conversation_id=chat, user_id="ada").output)
