"""The harness.toml that `hctl init` writes."""

import json
from collections.abc import Sequence

from harness_protocol.projects import Evidence, Refusal
from harnessd.config.project import JUNIT_MARK, Check, ProjectConfig
from harnessd.config.values import as_text


def render(config: ProjectConfig, trial: Sequence[Evidence], setup_refusals: Sequence[Refusal]) -> str:
    """Return the text of the file.

    Comments offer the tests that failed in the `trial` as `known_failures`, and the lines that allow what the sandbox
    refused.
    """
    results = {result.check: result for result in trial}
    refusals = [*setup_refusals, *(refusal for result in trial for refusal in result.refusals)]
    setup = f"setup = {_toml(config.setup)}" if config.setup else '# setup = "make fixtures"'
    lines = [
        "# How `hctl run` works in this project. A run freezes these settings when it starts.",
        "",
        f"agent = {_toml(config.agent)}  # claude, codex, opencode, or a name under [agents]",
        f"max_attempts = {config.max_attempts}  # the first turn, and repairs after failed checks",
        f"max_time = {_toml(config.max_time)}",
        "",
        "# Runs in each new checkout, after any [install], and again when its lock files change.",
        setup,
        "# Ignored files that a new checkout needs. They are never committed.",
        '# copy = [".env"]',
    ]
    if config.caches:
        lines += [
            "# Folders that are kept from one checkout to the next.",
            f"caches = {_toml(config.caches)}",
        ]
    lines += _sandbox_lines("hosts", config.hosts, refusals, "Hosts that may be reached from the sandbox.")
    lines += _sandbox_lines("pass_env", config.pass_env, refusals, "Credentials that get into the sandbox.")
    if config.install:
        lines += [
            "",
            "# Runs once. Each checkout gets a copy of what it adds, until its inputs change.",
            "[install]",
            f"run = {_toml(config.install.run)}",
            f"inputs = {_toml(config.install.inputs)}",
        ]
    lines += ["", "# Every check must pass, in a clean checkout of the agent's work."]
    if any(JUNIT_MARK in as_text(check.run) for check in config.checks.values()):
        lines.append(
            f"# {JUNIT_MARK} is where the runner writes its report, which gives a result for each test."
        )
    for name, check in config.checks.items():
        lines += [*_check_lines(name, check, results.get(name)), ""]
    lines.append("# Any program can be an agent. It starts in the run's worktree, with the prompt on stdin.")
    for name, agent in config.agents.items():
        lines += [f"[agents.{name}]", f"command = {_toml(agent.command)}"]
    if not config.agents:
        lines += ["# [agents.mine]", '# command = ["./my-agent"]']
    return "\n".join(lines) + "\n"


def _sandbox_lines(key: str, values: Sequence[str], refusals: Sequence[Refusal], meaning: str) -> list[str]:
    """Write a setting that opens the sandbox, or offer it in a comment if the trial lacked it."""
    if values:
        return [f"# {meaning}", f"{key} = {_toml(values)}"]
    wanted = list(dict.fromkeys(refusal.value for refusal in refusals if refusal.key == key))
    if wanted:
        return [
            f"# {meaning} The trial lacked these. To allow them, uncomment:",
            f"# {key} = {_toml(wanted)}",
        ]
    return []


def _check_lines(name: str, check: Check, tried: Evidence | None) -> list[str]:
    key = _toml(name) if "." in name else name
    lines = [f"[checks.{key}]", f"run = {_toml(check.run)}"]
    if check.cwd != ".":
        lines.append(f"cwd = {_toml(check.cwd)}")
    if check.needs:
        lines.append(f"needs = {_toml(check.needs)}")
    if check.allow_no_tests:
        lines.append("allow_no_tests = true  # none were found here")
    if check.reports:
        lines.append(f"reports = {_toml(check.reports)}")
    if check.only_new_problems:
        lines.append("only_new_problems = true  # it may fail as it does on the base, or be missing")
    lines.append(f"timeout = {_toml(check.timeout)}")
    if check.network:
        lines.append("network = true")
    elif tried and any(refusal.key == "network" for refusal in tried.refusals):
        lines += [
            "# The trial lacked the network. To give this check all of it, uncomment:",
            "# network = true",
        ]
    if check.known_failures:
        lines += [
            "# Tolerated, unless a run names one with --must-pass.",
            *_known_failures_lines(check.known_failures),
        ]
    elif tried and tried.failures and not tried.refusals:
        lines.append(
            "# These fail already, so every run has to fix them. To tolerate them instead, uncomment:"
        )
        lines += [f"# {line}" for line in _known_failures_lines(tried.failures)]
    return lines


def _known_failures_lines(tests: Sequence[str]) -> list[str]:
    return ["known_failures = [", *(f"  {_toml(test)}," for test in tests), "]"]


def _toml(value: object) -> str:
    # JSON's strings and lists of strings are TOML too, except that TOML forbids a bare DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
