"""A LangChain agent with memory. It needs the extra `langchain`, and no API key.

HERMES_HOME=/tmp/agent python examples/with_langchain.py
memspool down --home /tmp/agent
"""

from langchain.agents import create_agent
from langchain_core.language_models import SimpleChatModel

from memspool import Client
from memspool.integrations.langchain import MemspoolMiddleware


class Model(SimpleChatModel):
    """Stands in for your language model. It knows only what is in its request."""

    @property
    def _llm_type(self):
        return "stand-in"

    def bind_tools(self, tools, **options):
        return self

    def _call(self, messages, *arguments, **options):
        knows = "User: My cat is called Miso" in str(messages)
        return "Your cat is called Miso." if knows else "That is new to me."


with Client() as client:
    agent = create_agent(Model(), middleware=[MemspoolMiddleware(client)])

    for chat, message in ("monday", "My cat is called Miso"), ("friday", "What is my cat called?"):
        config = {"configurable": {"thread_id": chat, "user_id": "ada"}}
        print(agent.invoke({"messages": [("user", message)]}, config)["messages"][-1].text)
