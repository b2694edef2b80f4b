"""GitHub and Linear. httpx is imported late, since most daemons never call either."""
