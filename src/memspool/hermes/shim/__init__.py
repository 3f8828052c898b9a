"""Lets Hermes find Memspool's MemoryProvider. `memspool hermes install` copies this folder."""

import sys
from typing import Any


def register(ctx: Any) -> None:
    try:
        from memspool.hermes import register as register_memspool

        register_memspool(ctx)
    except ImportError as error:  # Hermes would go on without memory, and without a word
        print(
            f"Memspool is off, as Hermes cannot import it ({error}). "
            "`memspool hermes install` says what to do.",
            file=sys.stderr,
        )
        raise
