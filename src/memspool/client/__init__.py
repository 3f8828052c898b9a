"""The agent's side: `Client` and `Session`, and their asyncio forms."""
