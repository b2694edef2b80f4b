"""Prepares what one turn's Claude Code is started with. It all does blocking I/O.

The repository's settings are never loaded, so its instructions, skills and subagents come as a plugin of our making.
In a sandbox it also gets a config folder of its own, since the user's holds every conversation and other credentials.
"""

import hashlib
import json
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness_protocol import hosts, jsonc, user_text
from harness_protocol.paths import make_private_folder
from harnessd.adapters.agents import clouds, common, logins, own_tools
from harnessd.adapters.agents.common import table_at
from harnessd.adapters.agents.logins import FileStore, KeychainStore, LentLogin
from harnessd.adapters.agents.needs import Needs, with_linked_entries
from harnessd.git import checkouts
from harnessd.workspace.agents import TurnRequest

_SETTINGS = {
    "disableAllHooks": True,
    # An ask rule beats the user's allow rules, and makes read-only tools ask too.
    "permissions": {"ask": ["*"]},
    "sandbox": {"autoAllowBashIfSandboxed": False},
    # Otherwise a skill's !`command` runs as the skill is loaded.
    "disableSkillShellExecution": True,
}
# Set when hctl is called from inside Claude Code. They describe that session, not this one.
_OUTER_SESSION = ("CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_SSE_PORT")
_VARIABLES = {
    # The policy reads every command as starting at the worktree's root.
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",
    # Otherwise a `result` does not mean that the turn is over.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    # It would be filed under the worktree, and so never be recalled.
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
}
_LOGIN_VARIABLES = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_*BASE_URL"),
    *("ANTHROPIC_AWS_*", "ANTHROPIC_FOUNDRY_*", "ANTHROPIC_IDENTITY_TOKEN*", "CLAUDE_*"),
)
_FILE_VARIABLES = ("CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY", "ANTHROPIC_IDENTITY_TOKEN_FILE")
_API = "api.anthropic.com"
_TOKEN_RENEWAL = "platform.claude.com"
# What the user has written or installed for it, in its config folder.
_USERS_OWN = ("CLAUDE.md", "rules", "skills", "commands", "agents", "output-styles", "plugins")
# Settings that hold variables or commands. Those that give a login are carried out for it, outside the sandbox.
_NOT_COPIED = (
    "env",
    "hooks",
    "statusLine",
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "gcpAuthRefresh",
)
_MANAGED_FOLDERS = (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode"))


def prepare(turn: TurnRequest) -> tuple[list[str], Needs]:
    """Fill the turn's folder, and return Claude Code's further arguments and its needs. Raises LoginFailed."""
    checkouts.delete(turn.folder)
    make_private_folder(turn.folder)
    needs = Needs({name: value for name, value in turn.env.items() if name not in _OUTER_SESSION})
    settings = dict(_SETTINGS)
    if turn.workspace.is_isolated:
        settings |= _confine(turn, needs)
    needs.set(_VARIABLES)
    plugin = _make_plugin(turn, needs)
    servers = turn.folder / "mcp.json"
    servers.write_text(json.dumps({"mcpServers": _mcp_servers(turn, needs)}))
    needs.read(plugin, servers)
    arguments = [f"--settings={json.dumps(settings)}", f"--mcp-config={servers}"]
    return [*arguments, f"--plugin-dir={plugin}", f"--add-dir={plugin}"], needs


def users_folder(env: Mapping[str, str]) -> Path:
    return common.folder_named_by(env, "CLAUDE_CONFIG_DIR", ".claude")


def conversations_folder(env: Mapping[str, str], worktree: Path) -> Path:
    """Return where Claude Code keeps the conversations that were held in a worktree."""
    return users_folder(env) / "projects" / re.sub(r"[^a-zA-Z0-9]", "-", str(worktree))


def login_store(env: Mapping[str, str], platform: str) -> logins.LoginStore:
    """Return where the user's Claude Code keeps its login. On macOS that is the Keychain, if it could write there."""
    if platform == "darwin":
        keychain = _keychain_item(env, "Claude Code-credentials")
        if keychain.read():
            return keychain
    return FileStore(users_folder(env) / ".credentials.json")


def _keychain_item(env: Mapping[str, str], service: str) -> KeychainStore:
    folder = env.get("CLAUDE_CONFIG_DIR")
    if folder:
        service += f"-{hashlib.sha256(folder.encode()).hexdigest()[:8]}"
    return KeychainStore(service, env)


def _confine(turn: TurnRequest, needs: Needs) -> dict[str, Any]:
    """Give Claude Code a config folder, its provider and its login. Return the settings that it then needs."""
    users = users_folder(turn.env)
    config = turn.folder / "config"
    temporary = turn.folder / "tmp"
    for folder in (config / "projects", temporary):
        make_private_folder(folder)
    needs.write(config, temporary)
    needs.read(*_MANAGED_FOLDERS, *with_linked_entries(*(users / name for name in _USERS_OWN)))
    for name in _USERS_OWN:
        if (users / name).exists():
            (config / name).symlink_to(users / name)
    # A takeover goes on with a run's conversation. A document is answered in the user's checkout, and must not get
    # the conversations that they have held there.
    if not turn.workspace.is_read_only:
        conversations = conversations_folder(turn.env, turn.worktree)
        conversations.mkdir(parents=True, exist_ok=True)
        (config / "projects" / conversations.name).symlink_to(conversations)
        needs.write(conversations)

    stated = _read_settings(users / "settings.json")
    managed = [_read_settings(folder / "managed-settings.json") for folder in _MANAGED_FOLDERS]
    # As variables, these are filtered like any others, and a proxy among them is used by ours.
    for source in (stated, *managed):
        needs.env |= {name: str(value) for name, value in table_at(source, "env").items()}
    needs.env.pop("CLAUDE_CODE_ENABLE_TELEMETRY", None)
    needs.pass_settings("ANTHROPIC_*", "DISABLE_*", *table_at(stated, "env"))
    needs.pass_on(*_LOGIN_VARIABLES)
    needs.read(
        *(Path(needs.env[name]) for name in _FILE_VARIABLES if needs.env.get(name, "").startswith("/"))
    )
    copied = {key: value for key, value in stated.items() if key not in _NOT_COPIED}
    (config / "settings.json").write_text(json.dumps(copied))

    # Its own sandbox cannot start inside ours.
    settings: dict[str, Any] = {"sandbox": {"enabled": False}}
    lent = _logins_of_mcp_servers(turn)
    if not _use_cloud(needs, stated):
        needs.reach(needs.env.get("ANTHROPIC_BASE_URL") or _API)
        if stated.get("apiKeyHelper"):
            key = config / "api-key"
            key.write_text(logins.run_helper(["/bin/sh", "-c", str(stated["apiKeyHelper"])], needs.env))
            settings["apiKeyHelper"] = f"cat {shlex.quote(str(key))}"
        elif not any(
            map(needs.env.get, ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"))
        ):
            lent.append(("claudeAiOauth",))
            needs.reach(_API, _TOKEN_RENEWAL)
            (config / ".claude.json").write_text(json.dumps(_account(turn.env)))
    if lent:
        needs.logins.append(
            LentLogin(login_store(turn.env, sys.platform), lent, config / ".credentials.json")
        )
    if _API not in needs.access.hosts:
        settings["skipWebFetchPreflight"] = True
    needs.set({"CLAUDE_CONFIG_DIR": str(config), "CLAUDE_CODE_TMPDIR": str(temporary)})
    return settings


def _use_cloud(needs: Needs, settings: Mapping[str, Any]) -> bool:
    """If its model is at AWS, Google or Azure, give Claude Code what that takes. Return whether it is."""
    env = needs.env

    def is_on(switch: str) -> bool:
        return env.get(f"CLAUDE_CODE_{switch}", "").strip().lower() in ("1", "true", "yes", "on")

    if is_on("USE_BEDROCK") or is_on("USE_MANTLE") or is_on("USE_ANTHROPIC_AWS"):
        has_login = any(is_on(f"SKIP_{name}_AUTH") for name in ("BEDROCK", "MANTLE", "ANTHROPIC_AWS"))
        export = settings.get("awsCredentialExport")
        region = clouds.use_aws(
            needs, has_login=has_login or bool(export or env.get("ANTHROPIC_AWS_API_KEY"))
        )
        if export:
            clouds.use_exported_aws_login(needs, ["/bin/sh", "-c", str(export)])
        if is_on("USE_ANTHROPIC_AWS"):
            needs.reach(f"aws-external-anthropic.{region}.api.aws")
        needs.reach(
            f"bedrock-runtime.{env.get('ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION', region)}.amazonaws.com"
        )
    elif is_on("USE_VERTEX"):
        regions = [value for name, value in env.items() if name.startswith("VERTEX_REGION_")]
        regions.append(env.get("CLOUD_ML_REGION") or "us-east5")
        clouds.use_google(needs, regions, has_login=is_on("SKIP_VERTEX_AUTH"))
    elif is_on("USE_FOUNDRY"):
        keys = (env.get("ANTHROPIC_FOUNDRY_API_KEY"), env.get("ANTHROPIC_FOUNDRY_AUTH_TOKEN"))
        has_login = any(keys) or is_on("SKIP_FOUNDRY_AUTH")
        clouds.use_azure(needs, env.get("ANTHROPIC_FOUNDRY_RESOURCE"), has_login=has_login)
    else:
        return False
    needs.reach(*(value for name, value in env.items() if re.fullmatch(r"ANTHROPIC_\w+_BASE_URL", name)))
    return True


def _account(env: Mapping[str, str]) -> dict[str, Any]:
    """Return what Claude Code's state file says of the account. A login through the Console is a key there."""
    state = _read_settings(hosts.claude_state_file(env))
    account: dict[str, Any] = {key: state[key] for key in ("oauthAccount", "primaryApiKey") if key in state}
    if sys.platform == "darwin":
        key = _keychain_item(env, "Claude Code").read_text()
        if key:
            account["primaryApiKey"] = key
    return account


def _logins_of_mcp_servers(turn: TurnRequest) -> list[logins.Keys]:
    names = turn.workspace.runtime.config.mcp_servers
    if not names:
        return []
    stored = table_at(login_store(turn.env, sys.platform).read(), "mcpOAuth")
    return [("mcpOAuth", key) for key in stored if key.rpartition("|")[0] in names]


def _make_plugin(turn: TurnRequest, needs: Needs) -> Path:
    """Make a plugin of the project's files. Claude Code ignores the hooks, servers and mode of a plugin's subagent."""
    plugin = turn.folder / "project"
    files = {".claude-plugin/plugin.json": json.dumps({"name": "project"})}
    files["CLAUDE.md"] = turn.project_files.render_instructions()
    for path, text in turn.project_files.read(".claude/agents/**/*.md", ".claude/commands/**/*.md").items():
        files[f"{path.parts[1]}/{'-'.join(path.parts[2:])}"] = text
    common.write_files(plugin, files)
    common.link_skills(turn, needs, plugin / "skills", ".claude/skills/*")
    return plugin


def _mcp_servers(turn: TurnRequest, needs: Needs) -> dict[str, Any]:
    """Return our own server, and those that the user has named. A repository's .mcp.json is never read."""
    servers = {}
    if turn.workspace.runtime.config.mcp_servers:
        state = _read_settings(hosts.claude_state_file(turn.env))
        defined = table_at(state, "mcpServers") | table_at(state, "projects", str(turn.project), "mcpServers")
        servers = common.named_servers(turn, defined)
    for server in servers.values():
        needs.pass_on(*re.findall(r"\$\{(\w+)", json.dumps(server)))
        needs.reach(needs.expand(str(server.get("url", ""))))
        needs.run(
            needs.expand(str(word)) for word in [server.get("command", ""), *(server.get("args") or ())]
        )
    own = own_tools.mcp_server(turn)
    if own:
        servers[own_tools.SERVER_NAME] = {"command": own.argv[0], "args": own.argv[1:], "env": own.env}
    return servers


def _read_settings(path: Path) -> dict[str, Any]:
    """Read one of Claude Code's files. As it does, take a broken one for empty."""
    with suppress(OSError, ValueError, RecursionError):
        return table_at(jsonc.loads(user_text.read(path)))
    return {}
