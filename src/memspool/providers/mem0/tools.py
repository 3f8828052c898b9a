"""Mem0's five tools, with the names and parameters that Hermes gives them."""

from pydantic import Field

from memspool.providers.tools import Arguments, Tool, Write

MOST_RESULTS = 50
LARGEST_PAGE = 200


class Search(Arguments):
    query: str = Field(description="The question or topic, in plain words.")
    top_k: int = Field(10, ge=1, description=f"How many to return: 10, or up to {MOST_RESULTS}.")
    rerank: bool | None = Field(None, description="A slower, better order. Hosted Mem0 only.")


class Page(Arguments):
    page: int = Field(1, ge=1, description="Which page, counted from 1.")
    page_size: int = Field(100, ge=1, description=f"Memories a page: 100, or up to {LARGEST_PAGE}.")


class Add(Arguments):
    content: str = Field(description="One self-contained fact.")


class Delete(Arguments):
    memory_id: str = Field(max_length=500, description="An id from mem0_search or mem0_list.")


class Update(Delete):
    text: str = Field(description="The whole new wording.")


SEARCH = Tool(
    "mem0_search", "Find the user's memories that are closest in meaning to a query.", Search
)
LIST = Tool("mem0_list", "Page through the user's memories, with their ids.", Page)
ADD = Tool(
    "mem0_add",
    "Keep a fact exactly as you word it.",
    Add,
    lambda call: Write(remembers=call.content),
)
UPDATE = Tool(
    "mem0_update",
    "Reword one memory that is wrong or out of date.",
    Update,
    lambda call: Write(remembers=call.text, ref=call.memory_id, retracts=True),
)
DELETE = Tool(
    "mem0_delete",
    "Erase one memory for good.",
    Delete,
    lambda call: Write(ref=call.memory_id, retracts=True),
)

TOOLS = (SEARCH, LIST, ADD, UPDATE, DELETE)
