"""Works out whether the sandbox is why a command failed and, if so, which one line would allow what it wanted.

A refusal alone proves nothing: tools try for updates and optional files all the time. Nor does a message alone. So a
refusal counts only if the failure's own text tells of it, and the thing would have been there outside the sandbox.
The exception is a database, since a test that cannot reach one often just times out.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import Refusal
from harness_protocol.redaction import redact
from harnessd.config import hosts
from harnessd.config.hosts import LOCALHOST, Address
from harnessd.execution import processes
from harnessd.execution.sandbox.policy import SandboxPolicy
from harnessd.execution.sandbox.proxy import REFUSAL_WORDS
from harnessd.execution.sandbox.toolchains import logins

# The key that gives a check the whole network. Nothing else has it.
NETWORK = "network"

_MAX_TEXT_CHARS = 50_000
_MAX_LINE_CHARS = 2000
_MAX_PATHS = 200
MAX_REFUSALS = 5
_MAX_SEARCHED_FILES = 2000
_MAX_SEARCHED_BYTES = 256 * 1024

_PROXY_REFUSED = re.compile(rf"{REFUSAL_WORDS}|\b403\b|ProxyError|tunnel", re.IGNORECASE)
_NO_ROUTE = re.compile(
    r"failure in name resolution|name or service not known|could not resolve host|could not translate host name"
    r"|network is unreachable|EAI_AGAIN|ENETUNREACH|UnknownHostException|lookup \S+ on \S+:53",
    re.IGNORECASE,
)
_NOBODY_LISTENS = re.compile(
    r"connection ?refused|ECONNREFUSED|(?:failed to|could not|couldn't|can't|unable to) (?:connect|reach)",
    re.IGNORECASE,
)
# Some drivers do not say which port they tried.
_USUAL_PORTS = {
    "postgres": 5432,
    "mysql": 3306,
    "redis": 6379,
    "mongo": 27017,
    "amqp": 5672,
    "memcache": 11211,
}
_TIMED_OUT = re.compile(r"time(?:d )?out|deadline exceeded", re.IGNORECASE)
_DATABASE_VARIABLE = re.compile(rf"(?i)^PG|(?:^|_)DB_|database|{'|'.join(_USUAL_PORTS)}")
_MISSING = re.compile(
    r"no such file|ENOENT|not found|can(?:not|'t) (?:find|open)|does not exist|nonexistent", re.I
)
_DENIED = re.compile(r"permission denied|read-only file system|operation not permitted|EACCES|EROFS", re.I)
_READ_ONLY = re.compile(r"read-only file system|EROFS", re.I)
# Where a folder is hidden, a write in it fails as if the folder were missing.
_WRITING = re.compile(
    r"cannot (?:create|touch)|open\([^)]*['\"][wax]b?\+?['\"]|\.write_(?:text|bytes)|writeFile"
)
_UNSET = re.compile(
    r"KeyError|\bset\b|unset|unbound|not defined|undefined|missing|required|NotPresent|environment variable",
    re.I,
)
_NO_PASSWORD = re.compile(r"no password supplied|password authentication failed|\b(?:E?401|NOAUTH)\b", re.I)
_ABSOLUTE_PATH = re.compile(r"""['"`\u2018](/[^'"`\u2019\n]+)|(?<![\w./-])(/[^\s'"`:,;()<>]+)""")
# Programs look there for all sorts of things, and are answered by each back end in its own way.
_VIRTUAL_FOLDERS = (Path("/proc"), Path("/sys"), Path("/dev"))


def refusal_of(what: str, key: str, value: str | bool) -> Refusal:
    """Make a refusal, with the line that allows it. Paths are the machine's, and go in config.toml."""
    where = "at the top of harness.toml"
    if key == NETWORK:
        where = "in the check's table in harness.toml"
    elif key in ("readable", "writable"):
        where = "under [runtime] in your config.toml"
    written = json.dumps(value if isinstance(value, bool) else [value], ensure_ascii=False)
    return Refusal(what, key, value, f"{key} = {written}", where)


def describe(refusals: Sequence[Refusal]) -> str:
    """Say what was refused, in one sentence."""
    return f"The sandbox refused {', and '.join(refusal.what for refusal in refusals)}."


def describe_fix(refusals: Sequence[Refusal]) -> str:
    """Say which lines allow what was refused. There is one for each key, since TOML allows no more."""
    lines = {}
    for refusal in refusals:
        line = refusal.line
        if refusal.key != NETWORK:
            values = [other.value for other in refusals if other.key == refusal.key]
            line = f"{refusal.key} = {json.dumps(list(dict.fromkeys(values)), ensure_ascii=False)}"
        lines[refusal.key] = f"`{line}` {refusal.where}"
    additions = ", and ".join(lines.values())
    return f"If it should have that, add {additions}."


class _NamedPorts(NamedTuple):
    """The ports that a project's files give by number, and the usual ones of the databases that they mention."""

    ports: set[int]
    usual_ports: set[int]


@dataclass(frozen=True, kw_only=True)
class SandboxDiagnosis:
    """What is known of a confined child that has ended. Its methods do blocking I/O."""

    policy: SandboxPolicy
    command: str
    checkout: Path
    env: Mapping[str, str]  # the user's, of which the child had a part
    home: Path  # the user's
    withheld: Sequence[str]  # names of variables
    withheld_files: Sequence[Path]  # those that hold the logins of package managers
    refused_hosts: Sequence[Address]
    has_met_closed_port: Callable[[], bool]  # the kernel does not say which
    daemons_folders: Sequence[Path]  # no setting opens these

    def refusals_behind(self, failure: str) -> list[Refusal]:
        """List the refusals of which a failure's text tells."""
        lines = [line[:_MAX_LINE_CHARS] for line in failure[-_MAX_TEXT_CHARS:].splitlines()]
        text = "\n".join(lines)
        found = [*self._of_network(text), *self._of_files(lines), *self._of_variables(lines, text)]
        for path in logins.wanted_by(text, self.withheld_files):
            found.append(refusal_of(f"the login in {self._shown(path)}", "readable", self._shown(path)))
        # A setting is shown and stored, so none is offered that would hold a secret.
        safe = [refusal for refusal in found if redact(refusal.line) == refusal.line]
        return list(dict.fromkeys(safe))[:MAX_REFUSALS]

    def _of_network(self, text: str) -> Iterator[Refusal]:
        if self.policy.network == "open":
            return
        wanted = []
        if _PROXY_REFUSED.search(text):
            wanted = [address for address in self.refused_hosts if address.host in text.lower()]
            if not wanted and re.search(
                rf"(?i){REFUSAL_WORDS}|(?:proxy|tunnel).*\b403\b|\berror:? 403\b", text
            ):
                wanted = list(self.refused_hosts)
        if _NOBODY_LISTENS.search(text):
            wanted += [Address(LOCALHOST, port) for port in self._wanted_ports(text)]
        elif not wanted and _TIMED_OUT.search(text) and self.has_met_closed_port():
            wanted = [Address(LOCALHOST, port) for port in self._closed_ports if self._is_its_database(port)]
        for address in wanted:
            yield refusal_of(f"a connection to {address.entry}", "hosts", address.entry)
        if not wanted and _NO_ROUTE.search(text):
            yield refusal_of("a connection that did not go through its HTTP proxy", NETWORK, True)

    def _wanted_ports(self, text: str) -> list[int]:
        """List the ports of the user's servers that the child names."""
        named = _ports_named_in(f"{text}\n{self.command}")
        named |= _usual_ports_for(text)
        if not named:
            named = _ports_named_in("\n".join(f"{name}={value}" for name, value in self.env.items()))
            named |= self._named_in_checkout.ports
        return [port for port in self._closed_ports if port in named]

    def _is_its_database(self, port: int) -> bool:
        """Return whether a variable names a port as a database's, or the project uses the one that is usual there."""
        settings = (f"{name}={value}" for name, value in self.env.items())
        if port in _ports_named_in("\n".join(filter(_DATABASE_VARIABLE.search, settings))):
            return True
        return port in _USUAL_PORTS.values() and port in self._named_in_checkout.usual_ports

    @cached_property
    def _closed_ports(self) -> list[int]:
        """The ports of the user's servers that the child may not reach."""
        allowed = hosts.local_ports(self.policy.hosts)
        return [port for port in processes.listening_ports() if port not in allowed]

    @cached_property
    def _named_in_checkout(self) -> _NamedPorts:
        found = _NamedPorts(set(), set())
        for path in islice(_own_files(self.checkout), _MAX_SEARCHED_FILES):
            with suppress(OSError), open(path, errors="replace") as file:
                text = file.read(_MAX_SEARCHED_BYTES)
                found.ports.update(_ports_named_in(text))
                found.usual_ports.update(_usual_ports_for(text))
        return found

    def _of_files(self, lines: Sequence[str]) -> Iterator[Refusal]:
        mentions = (
            (quoted or bare.rstrip("."), line)
            for line in lines
            if _MISSING.search(line) or _DENIED.search(line)
            for quoted, bare in _ABSOLUTE_PATH.findall(line)
        )
        tells_of_writing = any(map(_WRITING.search, [*lines, self.command[:_MAX_LINE_CHARS]]))
        for written, line in islice(dict.fromkeys(mentions), _MAX_PATHS):
            path = Path(os.path.normpath(written.replace("\0", "")))
            refusal = self._of_file(path, line, tells_of_writing=tells_of_writing)
            if refusal:
                yield refusal

    def _of_file(self, path: Path, line: str, *, tells_of_writing: bool) -> Refusal | None:
        """Return the refusal behind a line that names a path as missing or denied, if there is one."""
        is_folder_hidden = not self.policy.can_read(path.parent) and os.path.isdir(path.parent)
        if path.is_relative_to(self.policy.home):
            path = self.home / path.relative_to(self.policy.home)
        if self.policy.can_write(path) or self.home.is_relative_to(path):
            return None
        if any(path.is_relative_to(folder) for folder in (*self.daemons_folders, *_VIRTUAL_FOLDERS)):
            return None
        is_write = _READ_ONLY.search(line) or _WRITING.search(line)
        if not is_write and not self.policy.can_read(path) and os.access(path, os.R_OK):
            return refusal_of(f"access to {self._shown(path)}", "readable", self._shown(path))
        if not _DENIED.search(line) and not (tells_of_writing and is_folder_hidden):
            return None
        # A path that does not exist cannot be given, so the folder that it would be made in is named.
        target = next(place for place in (path, *path.parents) if os.path.exists(place))
        if self.home.is_relative_to(target) and target != Path("/tmp"):
            return None
        # A program or a script that cannot be run is named in the same words.
        if not os.access(target, os.W_OK) or (os.path.isfile(target) and os.access(target, os.X_OK)):
            return None
        what = f"writing to {self._shown(path)}"
        if target == Path("/tmp"):
            what += " (it has $TMPDIR for that, since /tmp holds other programs' files)"
        return refusal_of(what, "writable", self._shown(target))

    def _shown(self, path: Path) -> str:
        if path.is_relative_to(self.home):
            return f"~/{path.relative_to(self.home)}"
        return str(path)

    def _of_variables(self, lines: Sequence[str], text: str) -> Iterator[Refusal]:
        words = {word for line in lines if _UNSET.search(line) for word in re.findall(r"\w+", line)}
        for name in self.withheld:
            is_stripped_url = "://" in self.env[name] and "@" in self.env[name]
            if is_stripped_url and _NO_PASSWORD.search(text):
                yield refusal_of(f"the password in the variable {name}", "pass_env", name)
            elif name in words and not is_stripped_url:
                yield refusal_of(f"the variable {name}", "pass_env", name)


def _ports_named_in(text: str) -> set[int]:
    """Find the numbers that follow a name of this machine, or the word "port"."""
    found = re.findall(r"(?i)(?:localhost|127\.0\.0\.1|::1\]?|port)\W{1,10}(\d{2,5})\b", text)
    return set(map(int, found))


def _usual_ports_for(text: str) -> set[int]:
    # Licences speak of redistribution.
    text = text.lower().replace("redistribut", "")
    return {port for word, port in _USUAL_PORTS.items() if word in text}


def _own_files(checkout: Path) -> Iterator[Path]:
    """Yield a checkout's plain files, less those of git and of installed packages."""
    for folder, inner, names in os.walk(checkout):
        inner[:] = [
            name for name in inner if not name.startswith(".") and name not in ("node_modules", "target")
        ]
        paths = (Path(folder, name) for name in names)
        yield from (path for path in paths if path.is_file() and not path.is_symlink())


class SandboxRefused(HarnessError):
    """Work cannot go on, and the sandbox is why. `failure` says what failed."""

    def __init__(self, failure: str, refusals: Sequence[Refusal]) -> None:
        super().__init__(ErrorCode.BLOCKED, f"{failure}\n{describe(refusals)}", describe_fix(refusals))
        self.refusals = list(refusals)
