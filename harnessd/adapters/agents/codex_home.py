"""A CODEX_HOME for one run. Codex writes to its config unasked, and the user's could let it act without asking."""

import shutil
from pathlib import Path
from typing import Any

from harness_protocol import bounded_toml, user_text
from harness_protocol.paths import make_private_folder, open_private
from harnessd.adapters.agents import common
from harnessd.execution.children import Unstartable
from harnessd.execution.environment import expand_home, home_of
from harnessd.execution.isolation import Access
from harnessd.workspace.agents import Turn

# Which model to use and how to reach it. Every key that starts with `model` is kept too.
_KEPT_KEYS = ("openai_base_url", "chatgpt_base_url", "forced_login_method", "forced_chatgpt_workspace_id")
_KEPT_KEYS_OF_STYLE = ("personality", "service_tier", "developer_instructions")
# Each of these acts without asking, outlives the turn, or retries for ever.
_FEATURES_OFF = (
    *(
        "view_image",
        "hooks",
        "plugins",
        "remote_plugin",
        "apps",
        "multi_agent",
        "browser_use",
        "computer_use",
    ),
    *("image_generation", "memories", "goals", "shell_snapshot", "daemon_auto_start", "daemon_updates"),
    "unbounded_connection_retries",
)


def prepare(turn: Turn) -> Access:
    """Fill the turn's folder afresh, but for its conversations. Blocks."""
    import tomlkit

    users, ours = common.folder_named_by(turn.env, "CODEX_HOME", ".codex"), turn.folder
    kept = _kept(users / "config.toml")
    # Codex reads a relative path from its home.
    files = {
        key: expand_home(value, home_of(turn.env)) if value.startswith("~") else users / value
        for key, value in kept.items()
        if key.endswith(("_file", "_json")) and isinstance(value, str)
    }
    config = (
        kept
        | {key: str(path) for key, path in files.items()}
        | {
            "allow_login_shell": False,
            "check_for_update_on_startup": False,
            "web_search": "disabled",
            "agents": {"enabled": False},
            "features": dict.fromkeys(_FEATURES_OFF, False),
            # So that the repository's .codex folder is not read.
            "projects": {str(turn.worktree): {"trust_level": "untrusted"}},
        }
    )
    make_private_folder(ours)
    # The agent could write here, so nothing that is found is trusted, or written through.
    for name in ("config.toml", "auth.json", "AGENTS.md", "rules", ".env"):
        if (ours / name).is_dir() and not (ours / name).is_symlink():
            shutil.rmtree(ours / name)
        (ours / name).unlink(missing_ok=True)
    with open(ours / "config.toml", "x", encoding="utf-8", opener=open_private) as file:
        tomlkit.dump(config, file)
    # A link, so that a token which Codex renews stays the user's.
    (ours / "auth.json").symlink_to(users / "auth.json")
    if (users / "AGENTS.md").is_file():
        shutil.copyfile(users / "AGENTS.md", ours / "AGENTS.md")
    providers = kept.get("model_providers", {}).values()
    keys = [
        name
        for provider in providers
        for name in (provider.get("env_key"), *provider.get("env_http_headers", {}).values())
    ]
    return Access(
        pass_env=["OPENAI_*", "CODEX_*", *filter(None, keys)],
        readable=list(files.values()),
        writable=[ours, users / "auth.json"],
    )


def _kept(path: Path) -> dict[str, Any]:
    try:
        config = bounded_toml.loads(user_text.read(path))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise Unstartable(f"{path} is not valid TOML ({error})") from None
    config |= config.get("profiles", {}).get(config.get("profile"), {})
    return {
        key: value
        for key, value in config.items()
        if key.startswith("model") or key in (*_KEPT_KEYS, *_KEPT_KEYS_OF_STYLE)
    }
