"""Outside programs, behind the Protocols that features declare."""
