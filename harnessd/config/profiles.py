"""A profile names the agent and the model for each phase. Both config files may hold some."""

from msgspec import Struct

DEFAULT = "default"


class PhaseAgent(Struct, kw_only=True):
    agent: str | None = None
    model: str | None = None


Profiles = dict[str, dict[str, PhaseAgent]]
