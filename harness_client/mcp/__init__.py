"""`hctl mcp`: one more client of the socket, for a model to use."""
