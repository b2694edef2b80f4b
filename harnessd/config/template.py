"""The harness.toml that `hctl init` writes."""

import json

from harnessd.config.project import JUNIT_MARK, ProjectConfig
from harnessd.config.values import as_text


def render(config: ProjectConfig) -> str:
    setup = f"setup = {_toml(config.setup)}" if config.setup else '# setup = "make deps"'
    lines = [
        "# How `hctl run` works in this project. A run freezes these settings when it starts.",
        "",
        f"agent = {_toml(config.agent)}  # claude, or a name under [agents]",
        f"max_attempts = {config.max_attempts}  # the first turn, and repairs after failed checks",
        f"max_time = {_toml(config.max_time)}",
        "",
        "# Runs in each new checkout, and again when its lock files change.",
        setup,
        "# Ignored files that a new checkout needs. They are never committed.",
        '# copy = [".env"]',
        "",
        "# Every check must pass, in a clean checkout of the agent's work.",
    ]
    if any(JUNIT_MARK in as_text(check.run) for check in config.checks.values()):
        lines.append(
            f"# {JUNIT_MARK} is where the runner writes its report, which gives a result for each test."
        )
    for name, check in config.checks.items():
        lines += [f"[checks.{name}]", f"run = {_toml(check.run)}", f"timeout = {_toml(check.timeout)}", ""]
    lines.append("# Any program can be an agent. It starts in the run's worktree, with the prompt on stdin.")
    for name, agent in config.agents.items():
        lines += [f"[agents.{name}]", f"command = {_toml(agent.command)}"]
    if not config.agents:
        lines += ["# [agents.mine]", '# command = ["./my-agent"]']
    return "\n".join(lines) + "\n"


def _toml(value: object) -> str:
    # JSON's strings and lists of strings are TOML too, except that TOML forbids a bare DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
