"""The daemon's outside: its lock, its socket, the requests on each connection, and its log file."""
