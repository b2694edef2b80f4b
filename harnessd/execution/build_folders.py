"""Gives each checkout build folders of its own, where the user's settings name one that all would share.

Build tools judge by file times whether their output is fresh. With a shared folder, a check can therefore run
what was built from another tree. All of this does blocking I/O.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from harness_protocol import bounded_toml
from harnessd.config.detection.findings import manifest, table

# In a checkout. It holds a folder for each variable, and tells git to ignore it.
PRIVATE_FOLDER = ".harness-build"

_BUILD_VARIABLE = re.compile(
    r"(?:.*_)?(?:BUILD|TARGET|OBJ)_?(?:DIR|PATH|ROOT)|OUT_DIR|KBUILD_OUTPUT|TOX_WORK_?DIR|MIX_DEPS_PATH"
    r"|COMPOSER_VENDOR_DIR|PYTHONPYCACHEPREFIX|(?:MYPY|RUFF|ZIG_LOCAL)_CACHE_DIR"
)
# By the key under [build] in Cargo's config. The first variable of each wins over every other setting.
_CARGO_VARIABLES = {
    "target-dir": ("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"),
    "build-dir": ("CARGO_BUILD_BUILD_DIR",),
}
_CARGO_MANIFESTS = ("Cargo.toml", "*/Cargo.toml", "*/*/Cargo.toml", "*/*/*/Cargo.toml")


def redirect_into(env: Mapping[str, str], root: Path) -> dict[str, str]:
    """Return the variables to set so that every build folder lies in the work tree `root`.

    No variable is simply unset, since `rm -rf "$BUILD_DIR"/*` must stay harmless.
    """
    shared = [
        name for name, value in env.items() if _BUILD_VARIABLE.fullmatch(name) and _leads_outside(root, value)
    ]
    return {name: str(root / PRIVATE_FOLDER / name.lower()) for name in shared} | redirect_cargo_into(
        env, root
    )


def redirect_cargo_into(env: Mapping[str, str], root: Path) -> dict[str, str]:
    """Return the variables that give Cargo its usual `target`, if a variable or a config file sends it elsewhere."""
    manifests = (path for pattern in _CARGO_MANIFESTS for path in sorted(root.glob(pattern)))
    top_manifest = next(manifests, None)
    if top_manifest is None:
        return {}
    home = Path(env.get("HOME", "/"))
    folders = [folder / ".cargo" for folder in (*top_manifest.parents, home)]
    folders.append(Path(env.get("CARGO_HOME") or home / ".cargo"))
    configs = {
        path: table(manifest(path, bounded_toml.loads), "build")
        for folder in folders
        for path in (folder / "config.toml", folder / "config")
        if os.path.isfile(path) and os.access(path, os.R_OK)
    }
    found = {}
    for key, variables in _CARGO_VARIABLES.items():
        is_shared_by_variable = any(_leads_outside(root, env.get(variable, "")) for variable in variables)
        is_shared_by_config = any(
            not path.is_relative_to(root) or _may_be_shared(str(config[key]))
            for path, config in configs.items()
            if key in config
        )
        if is_shared_by_variable or is_shared_by_config:
            found[variables[0]] = str(top_manifest.parent / "target")
    return found


def is_private(name: str, value: str) -> bool:
    """Return whether a variable may have been set by `redirect_into`. Pure."""
    folder = Path(value)
    return folder.parent.name == PRIVATE_FOLDER or (name.startswith("CARGO_") and folder.name == "target")


def create(env: Mapping[str, str], checkout: Path) -> None:
    """Make the folders that `redirect_into` has named, such that nothing built there counts as work."""
    for folder in (Path(value) for name, value in env.items() if is_private(name, value)):
        # The tree under test may hold a link that leads out of the checkout.
        is_inside = folder.is_relative_to(checkout) and os.path.realpath(folder) == str(folder)
        if is_inside and not os.path.lexists(folder):
            ignored = folder.parent if folder.parent.name == PRIVATE_FOLDER else folder
            with suppress(OSError):
                folder.mkdir(parents=True)
                with open(ignored / ".gitignore", "x") as file:
                    file.write("*\n")


def _leads_outside(root: Path, path: str) -> bool:
    return _may_be_shared(path) and not Path(os.path.normpath(root / path)).is_relative_to(root)


def _may_be_shared(path: str) -> bool:
    """Return whether a path can name the same folder from two checkouts."""
    return os.path.isabs(path) or ".." in path.split("/") or path.startswith("{cargo-cache-home}")
