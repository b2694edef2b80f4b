"""One adapter for each kind of agent program. `app/registry.py` lists them."""
