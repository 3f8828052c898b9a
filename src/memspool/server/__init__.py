"""The client for programs in other processes: over HTTP (`app.py`), and over MCP (`mcp.py`)."""
