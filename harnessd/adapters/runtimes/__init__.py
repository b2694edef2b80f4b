"""The runtimes that a machine can choose for its agents and its checks."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import RuntimeUsed
from harnessd.adapters.runtimes import container, sandbox
from harnessd.adapters.runtimes.probes import Unavailable
from harnessd.config.settings import RuntimeConfig
from harnessd.execution.runtimes import Role, Runtime


def open_runtime(
    hidden: Sequence[Path], role: Role, config: RuntimeConfig, env: Mapping[str, str]
) -> Runtime:
    name = config.agents if role == "agents" else config.checks
    try:
        if name == "sandbox":
            return Runtime(RuntimeUsed(name=name, assurance="isolated"), config, sandbox.find(env), hidden)
        if name == "container":
            image = (role == "agents" and config.agent_image) or config.image
            assert image, "config refuses a container without an image"
            found = container.find(config, image, env)
            used = RuntimeUsed(name=name, assurance="isolated_and_pinned", image=image, digest=found.digest)
            return Runtime(used, config, found, hidden)
    except Unavailable as error:
        raise HarnessError(
            ErrorCode.BLOCKED,
            f"The {name} runtime, which this machine has chosen for {role}, is not available: {error.reason}",
            f"{error.fix} Or set another, as `{role}` under [runtime] in your config.toml.",
        ) from None
    return Runtime(RuntimeUsed(name=name, assurance="unisolated"), config)
