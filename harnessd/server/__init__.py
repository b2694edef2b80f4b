"""The lock, the socket, and dispatch."""
