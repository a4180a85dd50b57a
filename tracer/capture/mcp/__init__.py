"""Keeps what MCP servers answer. Nothing here imports the `mcp` package."""
