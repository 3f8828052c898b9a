"""ByteRover's three tools, with the names and parameters that Hermes gives them."""

from pydantic import Field

from memspool.providers.tools import Arguments, Tool, Write


class Query(Arguments):
    """The arguments of `brv_query`."""

    query: str = Field(description="A question in plain words.")


class Curate(Arguments):
    """The arguments of `brv_curate`."""

    content: str = Field(description="What to keep, worded so that it makes sense alone.")


QUERY = Tool(
    "brv_query",
    "Get an answer from the notes that ByteRover has made of earlier conversations.",
    Query,
    seconds=60,
)
CURATE = Tool(
    "brv_curate",
    "Have ByteRover file something among its notes, or correct what they say.",
    Curate,
    lambda call: Write(remembers=call.content),
    seconds=30,
)
STATUS = Tool(
    "brv_status",
    "Report ByteRover's version, its login, and the place and state of its notes.",
    Arguments,
    seconds=60,
)

TOOLS = (QUERY, CURATE, STATUS)
