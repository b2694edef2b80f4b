"""What users write: config.toml and harness.toml, and what stands in for the latter."""
