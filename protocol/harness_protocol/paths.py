"""Where config, state and the socket live. Standard library only, and without pathlib: hooks load this."""

import os
import sys
from collections.abc import Mapping

# macOS allows 104 bytes with the terminator; Linux a few more.
_MAX_SOCKET_PATH_BYTES = 103


class Places:
    """The paths of one user's daemon, derived from an environment. It creates nothing."""

    def __init__(self, environ: Mapping[str, str] = os.environ, platform: str | None = None) -> None:
        def xdg_folder(variable: str) -> str | None:
            folder = environ.get(variable, "")
            return os.path.join(folder, "harnessd") if os.path.isabs(folder) else None

        home = environ.get("HOME") or os.path.expanduser("~")
        harnessd_home = environ.get("HARNESSD_HOME")
        if harnessd_home:
            config = state = os.path.abspath(os.path.expanduser(harnessd_home))
        elif (platform or sys.platform) == "darwin":
            config = state = os.path.join(home, "Library", "Application Support", "harnessd")
        else:
            config = xdg_folder("XDG_CONFIG_HOME") or os.path.join(home, ".config", "harnessd")
            state = xdg_folder("XDG_STATE_HOME") or os.path.join(home, ".local", "state", "harnessd")
        self.state = state
        self.config_file = os.path.join(config, "config.toml")
        self.database = os.path.join(state, "harness.db")
        self.daemon_log = os.path.join(state, "logs", "daemon.log")
        self.socket_record = os.path.join(state, "socket-path")
        self.service_record = os.path.join(state, "service.json")
        self.spool = os.path.join(state, "spool")
        self.hook_fault = os.path.join(state, "logs", "hook-fault")
        self._home = home
        self._runtime = None if harnessd_home else xdg_folder("XDG_RUNTIME_DIR")

    def recorded_socket(self) -> str | None:
        """Return the path that the daemon last listened on. Clients use it, whatever their own environment."""
        try:
            with open(self.socket_record, "rb") as record:
                return os.fsdecode(record.read().rstrip(b"\n")) or None
        except (FileNotFoundError, NotADirectoryError):
            return None

    def choose_work_folder(self) -> str:
        """Choose the folder for checkouts. Its path has no space, since one breaks node-gyp and many Makefiles."""
        import hashlib

        name = hashlib.sha256(os.fsencode(self.state)).hexdigest()[:8]
        for folder in (self.state, os.path.join(self._home, ".harnessd", name)):
            if not any(map(str.isspace, os.path.realpath(folder))):
                return folder
        return f"/var/tmp/harnessd-{os.getuid()}/{name}"

    def choose_socket(self) -> str:
        """Choose the path that a daemon should listen on, short enough for a Unix socket."""
        import hashlib

        # Folders outside the state folder are shared by every daemon of this user.
        name = hashlib.sha256(os.fsencode(self.state)).hexdigest()[:16] + ".sock"
        if self._runtime and os.path.isdir(os.path.dirname(self._runtime)):
            preferred = os.path.join(self._runtime, name)
        else:
            preferred = os.path.join(self.state, "harnessd.sock")
        if len(os.fsencode(preferred)) <= _MAX_SOCKET_PATH_BYTES:
            return preferred
        return f"/tmp/harnessd-{os.getuid()}/{name}"


def make_private_folder(path: str | os.PathLike[str]) -> None:
    """Create a folder with mode 0700, or make sure that an existing one is ours and has that mode."""
    # Imported late, to keep the hook quick: one that finds its daemon never gets here.
    from harness_protocol.errors import ErrorCode, HarnessError

    hint = "Set HARNESSD_HOME to a folder that you own."
    try:
        os.makedirs(path, mode=0o700, exist_ok=True)
        # lstat too: in /tmp, another user could plant a link to a folder of ours.
        if {os.lstat(path).st_uid, os.stat(path).st_uid} != {os.getuid()}:
            raise HarnessError(ErrorCode.UNUSABLE_STATE, f"{path} belongs to another user.", hint)
        os.chmod(path, 0o700)
    except OSError as error:
        raise HarnessError(ErrorCode.UNUSABLE_STATE, f"Cannot use {path}: {error.strerror}.", hint) from error


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open()` that creates files with mode 0600."""
    return os.open(path, flags, 0o600)
