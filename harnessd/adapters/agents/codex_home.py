"""Makes a CODEX_HOME for one run. It all does blocking I/O.

The user's own will not do: Codex writes to its config unasked, and that config could let it act without asking.
"""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness_protocol import bounded_toml, user_text
from harness_protocol.paths import make_private_folder
from harnessd.adapters.agents import clouds, common, logins, own_tools
from harnessd.adapters.agents.common import Misconfigured, table_at
from harnessd.adapters.agents.needs import Needs, with_linked_entries
from harnessd.execution.environment import expand_home, home_of
from harnessd.execution.sandbox.policy import Access
from harnessd.execution.sandbox.variables import PROXY_VARIABLES
from harnessd.git import checkouts
from harnessd.workspace.agents import TurnRequest

# Which model to use and how to reach it. Every key that starts with `model` is kept too.
_KEPT_KEYS = ("openai_base_url", "chatgpt_base_url", "forced_login_method", "forced_chatgpt_workspace_id")
_KEPT_KEYS_OF_STYLE = ("personality", "service_tier", "developer_instructions")
# A subagent's file can hold any setting, so only these are taken.
_KEPT_KEYS_OF_A_SUBAGENT = (
    "name",
    "description",
    "developer_instructions",
    "model",
    "model_reasoning_effort",
)
# Each of these acts without asking, outlives the turn, or retries for ever.
_FEATURES_OFF = (
    *("view_image", "hooks", "plugins", "remote_plugin", "apps", "browser_use", "computer_use"),
    *("image_generation", "memories", "goals", "shell_snapshot", "daemon_auto_start", "daemon_updates"),
    *("unbounded_connection_retries", "skill_mcp_dependency_install"),
)
# What is made anew for each turn, or could loosen the rules. The agent may have written any of it.
_REPLACED = (
    "config.toml",
    "auth.json",
    "AGENTS.md",
    "AGENTS.override.md",
    "rules",
    ".env",
    "hooks.json",
    "agents",
    "skills",
)
_LOCAL_PORTS = {"ollama": 11434, "lmstudio": 1234}
_MCP_START_TIMEOUT_S = 30


def prepare(turn: TurnRequest) -> tuple[dict[str, Any], Needs]:
    """Fill the turn's folder afresh, but for its conversations. Return its MCP servers, and its needs.

    Raises LoginFailed or Misconfigured.
    """
    return _fill(turn, is_confined=turn.workspace.is_isolated)


def prepare_for_takeover(turn: TurnRequest) -> None:
    """Replace what a confined Codex may have written in its folder, since a takeover runs there unconfined."""
    if turn.workspace.is_isolated:
        with suppress(Misconfigured):
            _fill(turn, is_confined=False)


def _fill(turn: TurnRequest, *, is_confined: bool) -> tuple[dict[str, Any], Needs]:
    _empty(turn.folder)
    users = users_folder(turn.env)
    needs = Needs(dict(turn.env))
    stated = _read_users_config(users / "config.toml")
    kept = {
        key: value
        for key, value in stated.items()
        if key.startswith("model") or key in (*_KEPT_KEYS, *_KEPT_KEYS_OF_STYLE)
    }
    if is_confined:
        _confine(turn, needs, kept)
    else:
        # A link, so that a token which it renews stays the user's.
        (turn.folder / "auth.json").symlink_to(users / "auth.json")
    files = _named_files(kept, users, home_of(turn.env))
    config = {
        **kept,
        **{key: str(path) for key, path in files.items()},
        "allow_login_shell": False,
        "check_for_update_on_startup": False,
        "web_search": "disabled",
        "features": dict.fromkeys(_FEATURES_OFF, False),
        # So that the repository's .codex folder is not read, but for its skills.
        "projects": {str(turn.worktree): {"trust_level": "untrusted"}},
    }
    tables = {"config.toml": config, **_subagents(turn, users)}
    # Imported here, since most daemons never need it.
    import tomlkit

    written = {name: tomlkit.dumps(table) for name, table in tables.items()}
    common.write_files(turn.folder, {**written, "AGENTS.md": _instructions(turn, users)})
    _link_skills(turn, needs, users)
    needs.read(*files.values())
    needs.write(turn.folder)
    needs.set({"CODEX_HOME": str(turn.folder)})
    # Not in the file, with which a takeover runs unconfined.
    return _mcp_servers(turn, needs, table_at(stated, "mcp_servers")), needs


def users_folder(env: Mapping[str, str]) -> Path:
    return common.folder_named_by(env, "CODEX_HOME", ".codex")


def users_skill_folders(env: Mapping[str, str]) -> list[Path]:
    return [users_folder(env) / "skills", home_of(env) / ".agents/skills"]


def _empty(folder: Path) -> None:
    make_private_folder(folder)
    for path in (folder / name for name in _REPLACED):
        if path.is_dir() and not path.is_symlink():
            checkouts.delete(path)
        path.unlink(missing_ok=True)


def _lend_login(turn: TurnRequest, needs: Needs) -> dict[str, Any]:
    """Lend Codex its login, and return that. Through a link, it would have to write in the user's folder."""
    store = logins.FileStore(users_folder(turn.env) / "auth.json")
    needs.logins.append(logins.LentLogin(store, [()], turn.folder / "auth.json"))
    return store.read()


def _confine(turn: TurnRequest, needs: Needs, settings: dict[str, Any]) -> None:
    """Give Codex its provider's hosts and login, and take the other providers out of its settings."""
    env = needs.env
    name = str(settings.get("model_provider") or "openai")
    provider = table_at(settings, "model_providers", name)
    settings["model_providers"] = {name: provider} if provider else {}
    needs.pass_settings("OPENAI_*", "CODEX_*")
    variables = [provider.get("env_key"), *table_at(provider, "env_http_headers").values()]
    needs.pass_on(*map(str, filter(None, variables)))
    needs.reach(provider.get("base_url"))
    if name == "openai" or provider.get("requires_openai_auth"):
        _use_openai(turn, needs, settings, has_address=bool(provider.get("base_url")))
    elif name in _LOCAL_PORTS:
        needs.reach(
            env.get("CODEX_OSS_BASE_URL") or f"localhost:{env.get('CODEX_OSS_PORT') or _LOCAL_PORTS[name]}"
        )
    elif name.startswith("amazon-bedrock"):
        aws = table_at(provider, "aws")
        clouds.use_aws(needs, region=aws.get("region"), profile=aws.pop("profile", None))
        _lend_login(turn, needs)
    helper = table_at(provider, "auth")
    if helper.get("command"):
        argv = [str(word) for word in (helper["command"], *(helper.get("args") or ()))]
        needs.set({"CODEX_PROVIDER_TOKEN": logins.run_helper(argv, env)})
        del provider["auth"]
        provider["env_key"] = "CODEX_PROVIDER_TOKEN"
    # A package of Codex has helpers beside its `bin`.
    program = shutil.which(common.program(turn)[0], path=env.get("PATH"))
    package = Path(os.path.realpath(program or "/")).parent.parent
    if (package / "codex-package.json").is_file() and not package.is_relative_to(turn.worktree):
        needs.read(package)


def _use_openai(turn: TurnRequest, needs: Needs, settings: Mapping[str, Any], *, has_address: bool) -> None:
    needs.pass_on("CODEX_*")
    stored = _lend_login(turn, needs)
    if not stored:
        needs.pass_on("OPENAI_API_KEY")
    address = settings.get("openai_base_url") or needs.env.get("OPENAI_BASE_URL")
    if not has_address:
        needs.reach(address or "api.openai.com")
    if stored.get("tokens") or needs.env.get("CODEX_ACCESS_TOKEN"):
        needs.reach(settings.get("chatgpt_base_url") or "chatgpt.com")
        # A workspace can be served from a region of its own.
        needs.access |= Access(hosts=["*.chatgpt.com"])
        needs.reach(needs.env.get("CODEX_REFRESH_TOKEN_URL_OVERRIDE") or "auth.openai.com")


def _instructions(turn: TurnRequest, users: Path) -> str:
    """Join the user's instructions and the project's. Codex reads no AGENTS.md of a project that it does not trust."""
    own = ""
    for name in ("AGENTS.md", "AGENTS.override.md"):
        if (users / name).is_file():
            own = user_text.read(users / name, "replace")
    return f"{own}\n\n{turn.project_files.render_instructions()}".strip()


def _subagents(turn: TurnRequest, users: Path) -> dict[str, dict[str, Any]]:
    """Return the user's subagents and the project's, by the names of their files in a CODEX_HOME."""
    paths = filter(Path.is_file, sorted(users.glob("agents/*.toml")))
    texts = [user_text.read(path, "replace") for path in paths]
    by_name = {}
    for text in (*texts, *turn.project_files.read(".codex/agents/*.toml").values()):
        with suppress(ValueError):
            fields = bounded_toml.loads(text)
            kept = {key: fields[key] for key in _KEPT_KEYS_OF_A_SUBAGENT if isinstance(fields.get(key), str)}
            by_name[kept.get("name")] = kept
    return {f"agents/{number}.toml": kept for number, kept in enumerate(by_name.values())}


def _link_skills(turn: TurnRequest, needs: Needs, users: Path) -> None:
    """Link the skills that Codex would not find: those in the user's CODEX_HOME, and the project's untracked ones."""
    needs.read(*with_linked_entries(*users_skill_folders(turn.env)))
    folder = turn.folder / "skills"
    common.link_skills(turn, needs, folder, ".agents/skills/*", ".codex/skills/*", only_untracked=True)
    for skill in users.glob("skills/[!.]*"):
        with suppress(FileExistsError):
            (folder / skill.name).symlink_to(skill)


def _mcp_servers(turn: TurnRequest, needs: Needs, defined: Mapping[str, Any]) -> dict[str, Any]:
    """Return our own server, and those that the user has named. Codex is to ask before each call."""
    servers = {}
    for name, server in common.named_servers(turn, defined).items():
        variables = [server.get("bearer_token_env_var"), *table_at(server, "env_http_headers").values()]
        variables += server.get("env_vars") or ()
        needs.pass_on(*(variable for variable in variables if isinstance(variable, str)))
        needs.reach(server.get("url"))
        needs.run([server.get("command", ""), *(server.get("args") or ())])
        # Its `tools` can approve each in advance.
        servers[name] = {key: value for key, value in server.items() if key != "tools"}
        if turn.workspace.is_isolated and "command" in server:
            servers[name]["env_vars"] = [
                *(server.get("env_vars") or ()),
                *PROXY_VARIABLES,
                "NODE_USE_ENV_PROXY",
            ]
    own = own_tools.mcp_server(turn)
    if own:
        servers[own_tools.SERVER_NAME] = {"command": own.argv[0], "args": own.argv[1:], "env": own.env}
    fixed = {"default_tools_approval_mode": "prompt", "required": False}
    return {
        name: {"startup_timeout_sec": _MCP_START_TIMEOUT_S, **server, **fixed}
        for name, server in servers.items()
    }


def _named_files(settings: dict[str, Any], users: Path, home: Path) -> dict[str, Path]:
    """Return the absolute path for each setting that names a file. Codex reads a relative one from its home."""
    files = {}
    for key, value in settings.items():
        if key.endswith(("_file", "_json")) and isinstance(value, str):
            files[key] = users / expand_home(value, home)
    return files


def _read_users_config(path: Path) -> dict[str, Any]:
    """Read the user's settings, with their chosen profile applied."""
    try:
        config = bounded_toml.loads(user_text.read(path))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise Misconfigured(f"{path} is not valid TOML: {error}") from None
    return config | table_at(config, "profiles", str(config.get("profile")))
