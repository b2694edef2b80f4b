"""A module for each feature, whose `wire` builds the feature's parts from those of the features before it."""

from collections.abc import Callable, Sequence

from harnessd.api.daemon_parts import Daemon
from harnessd.app.wiring import (
    bridge,
    candidates,
    delivery,
    documents,
    memory,
    projects,
    quality,
    runs,
    upkeep,
    workspaces,
)
from harnessd.app.wiring.feature import Feature

# Features are built, recovered and started in this order.
FEATURES: Sequence[Callable[[Daemon], Feature]] = (
    projects.wire,
    # It recalls the secrets that must be redacted from whatever the later features recover.
    workspaces.wire,
    memory.wire,
    runs.wire,
    candidates.wire,
    delivery.wire,
    documents.wire,
    quality.wire,
    bridge.wire,
    upkeep.wire,
)
