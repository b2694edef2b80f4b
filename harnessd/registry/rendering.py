"""Writes an agent in each host's own format, and says what gets lost. Pure."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness_protocol import hosts
from harnessd.config import rules
from harnessd.config.rules import EFFECTS
from harnessd.registry import frontmatter
from harnessd.registry.definitions import AgentFile
from harnessd.registry.host_formats import TOOLS

_CLAUDE_TOOLS = {
    "read": "Read, Glob, Grep",
    "edit": "Edit, Write, NotebookEdit",
    "shell": "Bash",
    "network": "WebFetch, WebSearch",
}
_OPENCODE_TOOLS = {
    "read": ("read", "glob", "grep"),
    "edit": ("edit",),
    "shell": ("bash",),
    "network": ("webfetch", "websearch"),
}


def agent_path(host: str, name: str, env: Mapping[str, str], root: Path | None) -> Path:
    """Where a host loads an agent from: in the project at `root`, or else among the user's own."""
    suffix = "toml" if host == "codex" else "md"
    return _config_folder(host, env, root) / "agents" / f"{name}.{suffix}"


def skill_folder(host: str, name: str, env: Mapping[str, str], root: Path | None) -> Path:
    """Where a host loads a skill from. Codex and OpenCode both read `.agents`."""
    if host == "claude":
        return _config_folder(host, env, root) / "skills" / name
    return (root or hosts.home(env)) / ".agents/skills" / name


def _config_folder(host: str, env: Mapping[str, str], root: Path | None) -> Path:
    if root:
        return root / f".{host}"
    return hosts.config_folder(host, env)


def render(agent: AgentFile, host: str) -> tuple[str, list[str]]:
    """The text of an agent's file for one host, and a warning for each thing that the host cannot express."""
    fields = agent.fields
    # What the host cannot express.
    lost: list[str] = []
    keys_for_host = {"claude": _for_claude, "codex": _for_codex, "opencode": _for_opencode}[host]
    host_keys = keys_for_host(agent, lost)
    if fields.model and not agent.model_for(host):
        lost.append(f"`model`, which is for its `host` alone. Name one as hosts.{host}.model")
    if len(set(fields.memory)) < 2:
        lost.append("`memory`, which only runs keep to")
    if fields.phases:
        lost.append("`phases`, since it has none")
    if "shell" in fields.tools and len(set(fields.tools)) < len(TOOLS) and host != "codex":
        lost.append("that the shell, too, keeps to `tools`")
    body = agent.instructions_for(host)
    if fields.skills and host != "claude":
        body += f"\n\nUse these skills: {', '.join(fields.skills)}."
    description = fields.description.strip()
    if fields.triggers:
        description += f" Use it for: {', '.join(fields.triggers)}."
    table = {"name": agent.name, "description": description, **host_keys}
    if host in fields.hosts:
        table |= frontmatter.typed(fields.hosts[host].native or {})
    warnings = [f"{agent.name}: {hosts.TITLES[host]} cannot express {what}" for what in lost]
    if agent.ignored:
        warnings.append(f"{agent.name}: ignored {'; '.join(agent.ignored)}")
    if host != "codex":
        return frontmatter.write(table, body), warnings
    import tomlkit

    present = {key: value for key, value in table.items() if value is not None}
    return tomlkit.dumps(present | {"developer_instructions": body}), warnings


def _for_claude(agent: AgentFile, lost: list[str]) -> dict[str, Any]:
    fields = agent.fields
    if _has_rules(agent):
        lost.append("`permissions` for a single agent")
    if fields.mode == "primary":
        lost.append("`mode: primary`: it can be a subagent too")
    withheld = ", ".join(_CLAUDE_TOOLS[tool] for tool in TOOLS if tool not in fields.tools)
    return {
        "disallowedTools": withheld or None,
        "model": agent.model_for("claude"),
        "maxTurns": fields.max_steps,
        "skills": fields.skills or None,
    }


def _for_codex(agent: AgentFile, lost: list[str]) -> dict[str, Any]:
    fields = agent.fields
    if _has_rules(agent):
        lost.append("`permissions`")
    if fields.max_steps:
        lost.append("`max_steps`")
    if fields.mode == "primary":
        lost.append("`mode: primary`: its agents are subagents")
    lost += [f"the lack of `{tool}` in `tools`" for tool in ("read", "shell") if tool not in fields.tools]
    return {
        "model": agent.model_for("codex"),
        "sandbox_mode": None if "edit" in fields.tools else "read-only",
        "web_search": None if "network" in fields.tools else "disabled",
    }


def _for_opencode(agent: AgentFile, lost: list[str]) -> dict[str, Any]:
    fields = agent.fields
    model = agent.model_for("opencode")
    if model and "/" not in model:
        lost.append(f"the model {model!r}. Name one as PROVIDER/MODEL, in hosts.opencode.model")
        model = None
    permission: dict[str, Any] = {}
    # Its last matching rule wins, and EFFECTS ends with the strictest.
    for effect in EFFECTS:
        for rule in getattr(fields.permissions, effect):
            action, pattern = rules.split(rule)
            if action in ("shell", "git"):
                permission.setdefault("bash", {})[_opencode_command(action, pattern, effect)] = effect
            else:
                lost.append(f"the rule `{rule}`")
    permission |= {
        name: "deny" for tool in TOOLS if tool not in fields.tools for name in _OPENCODE_TOOLS[tool]
    }
    return {
        "mode": fields.mode,
        "model": model or None,
        "steps": fields.max_steps,
        "permission": permission or None,
    }


def _opencode_command(action: str, pattern: str | None, effect: str) -> str:
    """A rule's command as OpenCode matches it. One that asks or denies also covers further arguments."""
    command = pattern or "*"
    if action == "git":
        command = f"git {command}"
    if effect != "allow" and not command.endswith("*"):
        command += " *"
    return command


def _has_rules(agent: AgentFile) -> bool:
    return any(getattr(agent.fields.permissions, effect) for effect in EFFECTS)
