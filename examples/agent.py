"""A tiny agent with memory. Run it twice: it knows from the second run on what you told it.

python examples/agent.py --home /tmp/agent "My cat is called Miso"
python examples/agent.py --home /tmp/agent "What is my cat called?"
memspool down --home /tmp/agent
"""

import argparse
import uuid
from typing import Any

from memspool import Client


def model(system: str, context: str, message: str, tools: list[dict[str, Any]]) -> str:
    """Stands in for your language model, which would get all four of these."""
    return f"This is what I remember.\n{context}" if context else "That is new to me."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("message")
    parser.add_argument("--home", required=True, help="a directory for the agent's memory")
    options = parser.parse_args()

    with Client(options.home) as client:
        session = client.session(str(uuid.uuid4()))
        context = session.prefetch(options.message)
        print(model(session.system_prompt(), context, options.message, client.tools()))

        # These return once the journal has them on disk. A worker delivers them after we exit.
        session.sync_turn(options.message, "Noted.")
        session.end()


if __name__ == "__main__":
    main()
