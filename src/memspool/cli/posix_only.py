"""Importing this ends the command with one line on a system that Memspool cannot run on."""

from memspool.config.installation import require_posix

try:
    require_posix()
except ImportError as error:
    raise SystemExit(f"memspool: {error}") from None
