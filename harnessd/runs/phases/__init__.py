"""One module for each kind of phase, and the prompts."""
