"""The adapter contract, and one package for each provider.

The names in `__all__` are public, for packages that add a provider. Every submodule is private.
"""

from memspool.config.profile import Profile
from memspool.events import (
    Forget,
    Message,
    Mirror,
    Origin,
    PreCompress,
    Sent,
    SessionEnd,
    ToolUse,
    Turn,
)
from memspool.providers.contract import About, Adapter, Guarantee, Job, Memory, Provider, Question
from memspool.providers.outcomes import (
    Misconfigured,
    Receipt,
    Rejected,
    Unavailable,
    Unfinished,
    Unknown,
)
from memspool.providers.tools import Arguments, Tool, Write

__all__ = [
    "About",
    "Adapter",
    "Arguments",
    "Forget",
    "Guarantee",
    "Job",
    "Memory",
    "Message",
    "Mirror",
    "Misconfigured",
    "Origin",
    "PreCompress",
    "Profile",
    "Provider",
    "Question",
    "Receipt",
    "Rejected",
    "Sent",
    "SessionEnd",
    "Tool",
    "ToolUse",
    "Turn",
    "Unavailable",
    "Unfinished",
    "Unknown",
    "Write",
]
