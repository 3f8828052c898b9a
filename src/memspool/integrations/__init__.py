"""Memory for agent frameworks: `pydantic_ai`, `openai_agents` and `langchain`.

Each module needs the extra of its name, and joins its framework's hooks to `memory.Memory`.
"""
