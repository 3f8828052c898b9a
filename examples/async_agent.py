"""An asyncio agent that talks to several users at once, and remembers each of them apart.

python examples/async_agent.py --home /tmp/agent "ann: My cat is Miso" "bob: My cat is Tofu"
python examples/async_agent.py --home /tmp/agent "ann: What is my cat called?"
memspool down --home /tmp/agent
"""

import argparse
import asyncio
import uuid

from memspool import AsyncClient


async def model(system: str, context: str, message: str) -> str:
    """Stands in for your language model."""
    return f"This is what I remember.\n{context}" if context else "That is new to me."


async def chat(client: AsyncClient, line: str) -> None:
    user, _, message = line.partition(": ")
    session = client.session(str(uuid.uuid4()), user_id=user)
    context = await session.prefetch(message)
    print(f"To {user}:", await model(await session.system_prompt(), context, message))
    await session.sync_turn(message, "Noted.")
    await session.end()


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("lines", nargs="+", metavar="'USER: MESSAGE'")
    parser.add_argument("--home", required=True, help="a directory for the agent's memory")
    options = parser.parse_args()
    if not all(": " in line for line in options.lines):
        parser.error("give each message as 'USER: MESSAGE'")

    async with AsyncClient(options.home) as client:
        await asyncio.gather(*(chat(client, line) for line in options.lines))


if __name__ == "__main__":
    asyncio.run(main())
