"""Points a Python's editable installs of the project at the checkout that is under test.

Putting that checkout first on the path would not do: a module that the change removed would still be found in
the user's. This runs in whatever Python the checks use, from 3.7 on, and so imports next to nothing.
"""

from __future__ import annotations

import os
import sys


def _redirected(path: str, checkout: str, others: list[str]) -> str:
    """Return the place in `checkout` of a path into one of the `others`. Any other path stays as it is."""
    real = os.path.join(os.path.realpath(path), "")
    # An environment may lie inside a checkout, and a checkout inside another.
    owners = [*others, checkout, os.path.realpath(sys.prefix), os.path.realpath(sys.base_prefix)]
    owner = max(
        (folder for folder in owners if real.startswith(os.path.join(folder, ""))), key=len, default=""
    )
    if not os.path.isabs(path) or owner not in others or "-packages/" in real or real == _HERE:
        return path
    return os.path.normpath(checkout + real[len(owner) :])


def _redirect(checkout: str, *others: str) -> None:
    """Redirect `sys.path`, and the tables of the editable installs that have been loaded."""

    def moved(path: str) -> str:
        return _redirected(path, checkout, list(others))

    sys.path[:] = map(moved, sys.path)
    # setuptools and the `editables` package keep some installs in tables of their own.
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            table = getattr(module, "MAPPING", {})
            for paths in getattr(module, "NAMESPACES", {}).values():
                paths[:] = map(moved, paths)
        elif name == "editables.redirector":
            table = getattr(getattr(module, "RedirectingFinder", None), "_redirections", {})
        else:
            continue
        table.update({package: moved(path) for package, path in table.items()})


def _load_hidden_sitecustomize() -> None:
    """Import the `sitecustomize` that this one hides, if the user's Python has one."""
    sys.path[:] = (path for path in sys.path if os.path.join(os.path.realpath(path), "") != _HERE)
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    _HERE = os.path.join(os.path.dirname(os.path.realpath(__file__)), "")
    if "HARNESS_CHECKOUTS" in os.environ:
        _redirect(*(os.fsdecode(bytes.fromhex(path)) for path in os.environ["HARNESS_CHECKOUTS"].split()))
    _load_hidden_sitecustomize()
