"""A profile names the agent and the model for each phase. Both config files may hold some."""

from msgspec import Struct

DEFAULT = "default"


class PhaseAgent(Struct, kw_only=True):
    """The agent and the model that a profile gives one phase."""

    agent: str | None = None
    model: str | None = None


# By the profile's name, and then by the phase's.
Profiles = dict[str, dict[str, PhaseAgent]]
