"""Names banks. Old memories are found only if `bank_id_template` gives the name that Hermes did."""

import re

from memspool.events import Origin
from memspool.providers.digests import digest

_FIELDS = ("profile", "workspace", "platform", "user", "session")


def checked_template(template: str) -> str:
    try:
        template.format(**dict.fromkeys(_FIELDS, "name"))
    except (LookupError, ValueError, AttributeError, TypeError):
        fields = ", ".join(f"{{{field}}}" for field in _FIELDS)
        raise ValueError(f"may have only these in braces: {fields}") from None
    return template


def bank_from(template: str, origin: Origin, profile: str) -> str:
    """The empty string if nothing is left of the template."""
    labels = origin.labels or {}
    values = {
        "profile": labels.get("agent_identity") or profile,
        "workspace": labels.get("agent_workspace") or "hermes",
        "platform": origin.platform,
        "user": origin.user_id or "",
        "session": origin.session_id,
    }
    safe = {field: re.sub(r"[^\w-]+", "-", value).strip("-_") for field, value in values.items()}
    return re.sub(r"([-_])\1+", r"\1", template.format(**safe)).strip("-_")


def private_bank(shared: str, user_id: str | None) -> str:
    """Name the bank that holds one user's private memories beside a shared bank.

    A template's `{user}` would not do, as its cleaning gives several ids one name. A template never
    yields two dashes in a row, so no id can make one name a private bank.
    """
    return f"private--{digest(shared, user_id)}"
