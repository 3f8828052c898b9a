"""Writes times, messages and links for the templates."""

import re
import time
from urllib.parse import urlencode

from tornado.escape import xhtml_escape

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def duration(seconds: float) -> str:
    """Write a length of time in at most two units, such as "3 h 20 min"."""
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    parts: list[str] = []
    left = max(round(seconds), 0)
    for unit, size in _UNITS:
        number, left = divmod(left, size)
        if number or parts:
            parts.append(f"{number} {unit}" if number else "")
    return " ".join(parts[:2]).strip() or "0 s"


def ago(moment: float, now: float) -> str:
    """Write how long ago something was, in one unit."""
    if now - moment < 1:
        return "just now"
    return " ".join([*duration(now - moment).split()[:2], "ago"])


def clock(moment: float) -> str:
    """Write the time of day on this machine."""
    return time.strftime("%H:%M:%S", time.localtime(moment))


def timestamp(moment: float) -> str:
    """Write a date and time on this machine, with its zone."""
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment))


def message_html(message: str) -> str:
    """Escape a message for a page, and set what it has between backticks as code."""
    return re.sub("`([^`]+)`", r"<code>\1</code>", xhtml_escape(message))


def link(path: str, **arguments: object) -> str:
    """Build an address from a path and those arguments that have a value."""
    query = urlencode({name: value for name, value in arguments.items() if value}, doseq=True)
    return f"{path}?{query}" if query else path
