"""RetainDB's ten tools, with the names and parameters that Hermes gives them."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from memspool.providers.tools import AnyCase, Arguments, Tool, Write

MOST_RESULTS = 20
USUAL_IMPORTANCE = 0.7
LONGEST_TEXT = 32_000
_FILE_SECONDS = 60

_MemoryType = Literal["factual", "preference", "goal", "instruction", "event", "opinion"]
_Upper = BeforeValidator(lambda value: value.strip().upper() if isinstance(value, str) else value)


class Query(Arguments):
    """The arguments of `retaindb_context`."""

    query: str = Field(description="The question or topic, in plain words.")


class Search(Query):
    """The arguments of `retaindb_search`."""

    top_k: int = Field(8, ge=1, description=f"How many to return: 8, or up to {MOST_RESULTS}.")


class Remember(Arguments):
    """The arguments of `retaindb_remember`."""

    content: str = Field(description="One self-contained fact that names its subject.")
    memory_type: Annotated[_MemoryType, AnyCase] = Field(
        "factual", description="What kind of thing it is; factual unless given."
    )
    importance: float = Field(
        USUAL_IMPORTANCE, ge=0, le=1, description=f"From 0 to 1; {USUAL_IMPORTANCE} unless given."
    )


class Forget(Arguments):
    """The arguments of `retaindb_forget`."""

    memory_id: str = Field(max_length=500, description="An id from a search or the profile.")


class Upload(Arguments):
    """The arguments of `retaindb_upload_file`."""

    local_path: str = Field(description="The file on this machine. A directory goes as a zip.")
    remote_path: str | None = Field(
        None, max_length=1000, description="Its path in the store; / and its name unless given."
    )
    scope: Annotated[Literal["USER", "PROJECT", "ORG"], _Upper] = Field(
        "PROJECT", description="Who may read it; PROJECT unless given."
    )
    ingest: bool = Field(False, description="True to have it read into memory as well.")


class ListFiles(Arguments):
    """The arguments of `retaindb_list_files`."""

    prefix: str | None = Field(None, max_length=1000, description="Only paths that start so.")
    limit: int = Field(50, ge=1, description="How many to return; 50 unless given.")


class OneFile(Arguments):
    """The arguments of the tools that read, ingest or delete a file."""

    file_id: str = Field(max_length=500, description="An id from an upload or a listing.")


PROFILE = Tool("retaindb_profile", "List what is lastingly known of the user, with ids.", Arguments)
SEARCH = Tool(
    "retaindb_search", "Find the memories closest in meaning to a query, with ids.", Search
)
CONTEXT = Tool(
    "retaindb_context",
    "Gather the memories, file passages and profile facts that bear on a task.",
    Query,
)
REMEMBER = Tool(
    "retaindb_remember",
    "Keep a fact as you word it, for later sessions.",
    Remember,
    lambda call: Write(remembers=call.content),
)
FORGET = Tool(
    "retaindb_forget",
    "Drop one memory that is wrong or unwanted.",
    Forget,
    lambda call: Write(ref=call.memory_id, retracts=True),
)
UPLOAD_FILE = Tool(
    "retaindb_upload_file",
    "Copy a local file to the store that agents share, and get its id and rdb:// address.",
    Upload,
    lambda call: Write(upload=call.local_path),
    seconds=_FILE_SECONDS,
)
LIST_FILES = Tool("retaindb_list_files", "Show what the shared store holds, with ids.", ListFiles)
READ_FILE = Tool(
    "retaindb_read_file",
    f"Get the first {LONGEST_TEXT:,} characters of a text file in the shared store.",
    OneFile,
    seconds=_FILE_SECONDS,
)
INGEST_FILE = Tool(
    "retaindb_ingest_file",
    "Have a file in the shared store read into memory, so that searches find what it says.",
    OneFile,
    lambda _: Write(),
    seconds=_FILE_SECONDS,
)
DELETE_FILE = Tool(
    "retaindb_delete_file", "Take a file out of the shared store.", OneFile, lambda _: Write()
)

_FILE_TOOLS = (UPLOAD_FILE, LIST_FILES, READ_FILE, INGEST_FILE, DELETE_FILE)
FILE_TOOL_NAMES = {tool.name for tool in _FILE_TOOLS}
TOOLS = (PROFILE, SEARCH, CONTEXT, REMEMBER, FORGET, *_FILE_TOOLS)
