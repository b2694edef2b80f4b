"""Best of N: starts several runs for one task, ranks them by their evidence, and lets one of them land."""
