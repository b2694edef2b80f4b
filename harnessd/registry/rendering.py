"""Writes an agent in each host's own format, and says what gets lost. Pure."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness_protocol import hosts
from harnessd.config import rules
from harnessd.config.rules import EFFECTS
from harnessd.registry import frontmatter
from harnessd.registry.definitions import TOOLS, AgentFile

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
    """In the project at `root`, or else among the user's own."""
    folder = root / f".{host}" if root else hosts.config_folder(host, env)
    return folder / "agents" / f"{name}.{'toml' if host == 'codex' else 'md'}"


def skill_folder(host: str, name: str, env: Mapping[str, str], root: Path | None) -> Path:
    """Codex and OpenCode both read `.agents`."""
    if host == "claude":
        return (root / ".claude" if root else hosts.config_folder(host, env)) / "skills" / name
    return (root or hosts.home(env)) / ".agents/skills" / name


def render(agent: AgentFile, host: str) -> tuple[str, list[str]]:
    """The file's text, and warnings."""
    fields, lost = agent.fields, list[str]()
    own = {"claude": _for_claude, "codex": _for_codex, "opencode": _for_opencode}[host](agent, lost)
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
    triggers = f" Use it for: {', '.join(fields.triggers)}." * bool(fields.triggers)
    native = frontmatter.typed(fields.hosts[host].native or {}) if host in fields.hosts else {}
    table = {"name": agent.name, "description": fields.description.strip() + triggers, **own, **native}
    warnings = [f"{agent.name}: {hosts.TITLES[host]} cannot express {what}" for what in lost]
    if host != "codex":
        return frontmatter.write(table, body), warnings
    import tomlkit

    present = {key: value for key, value in table.items() if value is not None}
    return tomlkit.dumps(present | {"developer_instructions": body}), warnings


def _for_claude(agent: AgentFile, lost: list[str]) -> dict[str, Any]:
    fields = agent.fields
    lost += ["`permissions` for a single agent"] * _has_rules(agent)
    lost += ["`mode: primary`: it can be a subagent too"] * (fields.mode == "primary")
    withheld = ", ".join(_CLAUDE_TOOLS[tool] for tool in TOOLS if tool not in fields.tools)
    return {
        "disallowedTools": withheld or None,
        "model": agent.model_for("claude"),
        "maxTurns": fields.max_steps,
        "skills": fields.skills or None,
    }


def _for_codex(agent: AgentFile, lost: list[str]) -> dict[str, Any]:
    fields = agent.fields
    lost += ["`permissions`"] * _has_rules(agent)
    lost += ["`max_steps`"] * bool(fields.max_steps)
    lost += ["`mode: primary`: its agents are subagents"] * (fields.mode == "primary")
    lost += [f"the lack of `{tool}` in `tools`" for tool in ("read", "shell") if tool not in fields.tools]
    return {
        "model": agent.model_for("codex"),
        "sandbox_mode": None if "edit" in fields.tools else "read-only",
        "web_search": None if "network" in fields.tools else "disabled",
    }


def _for_opencode(agent: AgentFile, lost: list[str]) -> dict[str, Any]:
    fields, model = agent.fields, agent.model_for("opencode")
    if model and "/" not in model:
        lost.append(f"the model {model!r}. Name one as PROVIDER/MODEL, in hosts.opencode.model")
    permission: dict[str, Any] = {}
    # Its last matching rule wins, and EFFECTS ends with the strictest.
    for effect in EFFECTS:
        for rule in getattr(fields.permissions, effect):
            action, pattern = rules.split(rule)
            if action in ("shell", "git"):
                command = pattern if action == "shell" else f"git {pattern or '*'}"
                is_open = effect != "allow" and command and not command.endswith("*")
                permission.setdefault("bash", {})[(command or "*") + " *" * bool(is_open)] = effect
            else:
                lost.append(f"the rule `{rule}`")
    permission |= {
        name: "deny" for tool in TOOLS if tool not in fields.tools for name in _OPENCODE_TOOLS[tool]
    }
    return {
        "mode": fields.mode,
        "model": model if model and "/" in model else None,
        "steps": fields.max_steps,
        "permission": permission or None,
    }


def _has_rules(agent: AgentFile) -> bool:
    return any(getattr(agent.fields.permissions, effect) for effect in EFFECTS)
