"""The `process` runtime: a child is a plain process, with all the user's rights."""

from collections.abc import Mapping

from harness_protocol.projects import RuntimeUsed
from harnessd.config.settings import RuntimeConfig
from harnessd.execution.runtimes import Role, Runtime


def open_runtime(role: Role, config: RuntimeConfig, env: Mapping[str, str]) -> Runtime:
    return Runtime(RuntimeUsed(name="process", assurance="unisolated"), config)
