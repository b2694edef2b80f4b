"""The MCP server that `hctl mcp` runs. It is one more client of the daemon's socket, for a model to use."""
