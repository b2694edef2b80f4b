"""Makes a CODEX_HOME for one run.

The user's own will not do: Codex writes to its config unasked, and that config could let it act without asking.
"""

import shutil
from pathlib import Path
from typing import Any

from harness_protocol import bounded_toml, user_text
from harness_protocol.paths import make_private_folder, open_private
from harnessd.adapters.agents import common
from harnessd.execution.children import Unstartable
from harnessd.execution.environment import expand_home, home_of
from harnessd.execution.sandbox.policy import Access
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
    """Fill the turn's folder afresh, but for its conversations, and return what Codex must reach. Does blocking I/O."""
    users_home = common.folder_named_by(turn.env, "CODEX_HOME", ".codex")
    kept = _read_kept_settings(users_home / "config.toml")
    files = _named_files(kept, users_home, home_of(turn.env))
    config = {
        **kept,
        **{key: str(path) for key, path in files.items()},
        "allow_login_shell": False,
        "check_for_update_on_startup": False,
        "web_search": "disabled",
        "agents": {"enabled": False},
        "features": dict.fromkeys(_FEATURES_OFF, False),
        # So that the repository's .codex folder is not read.
        "projects": {str(turn.worktree): {"trust_level": "untrusted"}},
    }
    _fill(turn.folder, config, users_home)
    return Access(
        pass_env=["OPENAI_*", "CODEX_*", *_variables_of_providers(kept)],
        readable=list(files.values()),
        writable=[turn.folder, users_home / "auth.json"],
    )


def _fill(folder: Path, config: dict[str, Any], users_home: Path) -> None:
    # Imported here, since most daemons never need it.
    import tomlkit

    make_private_folder(folder)
    # The agent could write here, so nothing that is found is trusted, or written through.
    for name in ("config.toml", "auth.json", "AGENTS.md", "rules", ".env"):
        if (folder / name).is_dir() and not (folder / name).is_symlink():
            shutil.rmtree(folder / name)
        (folder / name).unlink(missing_ok=True)
    with open(folder / "config.toml", "x", encoding="utf-8", opener=open_private) as file:
        tomlkit.dump(config, file)
    # A link, so that a token which Codex renews stays the user's.
    (folder / "auth.json").symlink_to(users_home / "auth.json")
    if (users_home / "AGENTS.md").is_file():
        shutil.copyfile(users_home / "AGENTS.md", folder / "AGENTS.md")


def _named_files(settings: dict[str, Any], users_home: Path, home: Path) -> dict[str, Path]:
    """Return the absolute path for each setting that names a file. Codex reads a relative one from its home."""
    files = {}
    for key, value in settings.items():
        if key.endswith(("_file", "_json")) and isinstance(value, str):
            files[key] = expand_home(value, home) if value.startswith("~") else users_home / value
    return files


def _variables_of_providers(settings: dict[str, Any]) -> list[str]:
    """List the variables from which the configured providers take their keys and headers."""
    names = []
    for provider in settings.get("model_providers", {}).values():
        names += [provider.get("env_key"), *provider.get("env_http_headers", {}).values()]
    return [name for name in names if name]


def _read_kept_settings(path: Path) -> dict[str, Any]:
    """Read the user's settings that say which model to use, with their chosen profile applied."""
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
