"""Asks the user's package managers which registries they are set to. It does blocking I/O.

No registry is named here: even a tool's default comes from the tool. Only those that bear on the project are asked,
in the user's own checkout, and none of them uses the network for it. Where a registry keeps its files on a host that
no setting names, that one is learned from `setup`: see workspace/learned_hosts.py.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness_protocol import bounded_toml
from harness_protocol.events import digest
from harnessd.config import hosts
from harnessd.config.detection.findings import manifest, table, texts
from harnessd.execution import environment
from harnessd.execution.sandbox import project_files
from harnessd.execution.sandbox.toolchains import configs
from harnessd.execution.sandbox.toolchains.cleaning import Cleaner
from harnessd.execution.sandbox.toolchains.homes import users_place

# The tool that a file calls for, by the ending of its name.
_TOOLS_BY_FILE = {
    **dict.fromkeys(("pyproject.toml", "requirements.txt", ".py"), "pip"),
    **dict.fromkeys(("uv.lock", "uv.toml"), "uv"),
    "poetry.lock": "poetry",
    **dict.fromkeys(("environment.yml", "environment.yaml"), "conda"),
    "package.json": "npm",
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "go.mod": "go",
    "Cargo.toml": "cargo",
    "pom.xml": "maven",
    **dict.fromkeys((".gradle", ".gradle.kts"), "gradle"),
    "Gemfile": "bundler",
    **dict.fromkeys((".csproj", ".fsproj", ".vbproj"), "nuget"),
}
_CONFIGS_IN_A_PROJECT = (
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    "uv.toml",
    "pyproject.toml",
    ".cargo/config.toml",
)
_TOOLS_VARIABLE = re.compile(
    r"(?i)PATH|HOME|(?:XDG|PIP|UV|POETRY|CONDA|MAMBA|NPM|YARN|COREPACK|GO|CARGO|GRADLE|BUNDLE).*"
)
# A version manager would otherwise download the version that the project names, just to answer.
_ANSWER_ONLY = {
    "COREPACK_ENABLE_NETWORK": "0",
    "npm_config_manage_package_manager_versions": "false",
    "npm_config_update_notifier": "false",
    "GOTOOLCHAIN": "local",
    "MISE_OFFLINE": "1",
    "UV_PYTHON_DOWNLOADS": "never",
    "PYTHONSAFEPATH": "1",
    "NO_COLOR": "1",
}
# pip has no command that prints its default index, nor the host of that index's files.
_PRINT_PIPS_DEFAULT = """from pip._internal.models.index import PyPI
print(PyPI.simple_url, 'https://' + PyPI.file_storage_domain)"""
_URL = re.compile(r"https?://[^\s\"',|\\]+")
_MAX_FOLDERS_FOR_A_TOOL = 4
_MAX_ANSWER_BYTES = 1024 * 1024
_TIMEOUT_FOR_A_TOOL_S = 20
_TIMEOUT_FOR_ALL_S = 60
_MAX_REMEMBERED = 100
_REMEMBERED_FOR_S = 3600

# The answers, by a digest of all that they depend on.
_remembered: dict[str, list[str]] = {}
# Checks start side by side, and only one of them need ask. Projects seldom share a lock.
_asking = [threading.Lock() for _ in range(16)]


def configured(users_checkout: Path, env: Mapping[str, str]) -> list[str]:
    """Return the entries of `hosts` for a project's registries. `users_checkout` must hold no agent's work."""
    folders = _folders_by_tool(users_checkout)
    key = _digest_of_settings(folders, env)
    with _asking[hash(users_checkout) % len(_asking)]:
        entries = _remembered.get(key)
        if entries is None:
            deadline = time.monotonic() + _TIMEOUT_FOR_ALL_S
            urls = [
                url
                for tool in folders
                for folder in folders[tool]
                for url in _QUESTIONS[tool](_Shell(folder, env, deadline))
            ]
            entries = _remembered[key] = sorted(hosts.entries_for(urls))
            for oldest in list(_remembered)[:-_MAX_REMEMBERED]:
                _remembered.pop(oldest, None)
    return entries


def _folders_by_tool(checkout: Path) -> dict[str, list[Path]]:
    """Find the tools that bear on a project, each with the outermost folders that call for it."""
    found: dict[str, list[Path]] = {}
    for path in project_files.walk(checkout, tuple(_TOOLS_BY_FILE)):
        tool = next(tool for ending, tool in _TOOLS_BY_FILE.items() if path.name.endswith(ending))
        folders = found.setdefault(tool, [])
        # pip has no config in a project.
        folder = checkout if tool == "pip" else path.parent
        if len(folders) < _MAX_FOLDERS_FOR_A_TOOL and not any(map(folder.is_relative_to, folders)):
            folders.append(folder)
    # `uv pip` needs no file of its own.
    if "pip" in found:
        found.setdefault("uv", [checkout])
    return found


def _digest_of_settings(folders: Mapping[str, Sequence[Path]], env: Mapping[str, str]) -> str:
    """Digest what the answers depend on. The hour is in it too, for whatever else a tool may read."""
    home = environment.home_of(env)
    templates = (*configs.USERS, *configs.SYSTEM, configs.GRADLE_SCRIPTS, "$CARGO_HOME/registry/index")
    paths = [users_place(template, env, home) for template in templates]
    paths += [folder / name for each in folders.values() for folder in each for name in _CONFIGS_IN_A_PROJECT]
    changes = [(str(path), _changed_at_ns(path)) for path in paths]
    variables = sorted(item for item in env.items() if _TOOLS_VARIABLE.fullmatch(item[0]))
    return digest([ascii((list(folders), changes, variables)), int(time.time() // _REMEMBERED_FOR_S)])


def _changed_at_ns(path: Path) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


@dataclass(frozen=True)
class _Shell:
    """Runs the user's tools in one folder of their checkout."""

    folder: Path
    env: Mapping[str, str]
    deadline: float

    def output_of(self, *argv: str) -> str:
        """Return what a command prints. One that is missing, fails or takes too long has said nothing."""
        program = shutil.which(argv[0], path=self.env.get("PATH", os.defpath))
        timeout_s = min(_TIMEOUT_FOR_A_TOOL_S, self.deadline - time.monotonic())
        if not program or timeout_s <= 0:
            return ""
        with suppress(OSError), tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                [program, *argv[1:]],
                cwd=self.folder,
                env={**self.env, **_ANSWER_ONLY, "PWD": str(self.folder)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            try:
                process.wait(timeout_s)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            if process.returncode == 0:
                output.seek(0)
                return output.read(_MAX_ANSWER_BYTES).decode(errors="replace")
        return ""

    def json_of(self, *argv: str) -> dict[str, object]:
        with suppress(ValueError, RecursionError):
            return table(json.loads(self.output_of(*argv)))
        return {}

    @cached_property
    def pips_default(self) -> list[str]:
        """The public index of Python, and then the place of its files."""
        return _URL.findall(self.output_of(environment.python_command(self.env), "-c", _PRINT_PIPS_DEFAULT))

    def with_files_of_default(self, urls: list[str]) -> list[str]:
        """Add the place of the public index's files, if that index is among some URLs."""
        if urls and set(hosts.entries_for(self.pips_default[:1])) & set(hosts.entries_for(urls)):
            return [*urls, *self.pips_default]
        return urls


def _ask_pip(shell: _Shell) -> list[str]:
    settings = shell.output_of(environment.python_command(shell.env), "-m", "pip", "config", "list")
    lines = re.findall(r"(?m)^[^=]*\.(index-url|extra-index-url|find-links)=(.*)", settings)
    urls = [url for _, value in lines for url in _URL.findall(value)]
    if any(key == "index-url" for key, _ in lines):
        return shell.with_files_of_default(urls)
    return [*urls, *shell.pips_default]


def _ask_uv(shell: _Shell) -> list[str]:
    options = ("--emit-index-url", "--emit-find-links", "--no-header", "--offline", "--no-cache")
    return shell.with_files_of_default(_URL.findall(shell.output_of("uv", "pip", "compile", "-", *options)))


def _ask_poetry(shell: _Shell) -> list[str]:
    sources = shell.output_of("poetry", "source", "show", "--no-interaction")
    # Its other lines may point at its manual.
    urls: list[str] = re.findall(rf"(?m)^\s*url\s*:\s*({_URL.pattern})", sources)
    # A primary source takes the place of the public index, unless that is listed too.
    has_primary = re.search(r"(?m)^\s*priority\s*:\s*primary", sources)
    if not has_primary or re.search(r"(?im)name\s*:\s*pypi\s*$", sources):
        urls += shell.pips_default
    return urls


def _ask_conda(shell: _Shell) -> list[str]:
    for program in (shell.env.get("CONDA_EXE", "conda"), shell.env.get("MAMBA_EXE", "mamba"), "micromamba"):
        channels = texts(shell.json_of(program, "info", "--json").get("channels"))
        if channels:
            return _URL.findall(" ".join(channels))
    return []


def _ask_npm(shell: _Shell) -> list[str]:
    return _registries_among(shell.json_of("npm", "config", "list", "--json"))


def _ask_pnpm(shell: _Shell) -> list[str]:
    return _registries_among(shell.json_of("pnpm", "config", "list", "--json"))


def _registries_among(settings: Mapping[str, object]) -> list[str]:
    values = [str(value) for key, value in settings.items() if re.fullmatch(r"(?:@.+:)?registry", key)]
    return _URL.findall(" ".join(values))


def _ask_yarn(shell: _Shell) -> list[str]:
    # Yarn 1 has the first key, and later versions the others.
    answer = shell.output_of("yarn", "config", "get", "registry")
    if not _URL.search(answer):
        answer = shell.output_of("yarn", "config", "get", "npmRegistryServer")
        answer += shell.output_of("yarn", "config", "get", "npmScopes", "--json")
    return _URL.findall(answer)


def _ask_go(shell: _Shell) -> list[str]:
    settings = shell.json_of("go", "env", "-json", "GOPROXY", "GOSUMDB")
    urls: list[str] = _URL.findall(str(settings.get("GOPROXY")))
    # The database of checksums is `NAME+KEY URL`, in which all but the name is optional.
    database = str(settings.get("GOSUMDB") or "off").split()
    if database != ["off"]:
        urls += [word.partition("+")[0] for word in database[-1:]]
    return urls


def _ask_cargo(shell: _Shell) -> Iterator[str]:
    """Read Cargo's configs, which no stable command prints, and its notes on the registries that it has used."""
    cargo_home = users_place("$CARGO_HOME", shell.env, environment.home_of(shell.env))
    folders = [*(folder / ".cargo" for folder in (shell.folder, *shell.folder.parents)), cargo_home]
    values = [value for name, value in shell.env.items() if re.fullmatch(r"CARGO_REGISTRIES_\w+_INDEX", name)]
    for path in (folder / name for folder in folders for name in ("config.toml", "config")):
        with suppress(OSError):
            config = manifest(path, bounded_toml.loads)
            values += [str(table(each).get("index")) for each in table(config, "registries").values()]
            values += [str(table(each).get("registry")) for each in table(config, "source").values()]
    yield from _URL.findall(" ".join(values))
    # Each folder is named HOST-HASH. `dl` says where its crates are.
    for path in cargo_home.glob("registry/index/*/config.json"):
        if not os.path.exists(path.parent / ".git"):
            yield path.parent.name.rpartition("-")[0]
        with suppress(OSError):
            yield from _URL.findall(str(manifest(path, json.loads).get("dl")))


def _urls_in_configs(shell: _Shell, word: str, lead: str) -> Iterator[str]:
    """Find the URLs after `lead` in the user's configs whose places have a word. No command prints those offline."""
    home = environment.home_of(shell.env)
    scripts = configs.gradle_scripts(users_place(configs.GRADLE_SCRIPTS, shell.env, home))
    for template, file_format in (configs.USERS | scripts).items():
        text = configs.read(users_place(template, shell.env, home)) if word in template else None
        if text:
            cleaned = Cleaner(home, {}, is_proxied=True).clean_file(text, file_format)
            yield from re.findall(rf"(?m){lead}(https?://[^\s\"'<)]+)", cleaned)


_QUESTIONS: dict[str, Callable[[_Shell], Iterable[str]]] = {
    "pip": _ask_pip,
    "uv": _ask_uv,
    "poetry": _ask_poetry,
    "conda": _ask_conda,
    "npm": _ask_npm,
    "pnpm": _ask_pnpm,
    "yarn": _ask_yarn,
    "go": _ask_go,
    "cargo": _ask_cargo,
    "maven": lambda shell: _urls_in_configs(shell, ".m2", "<url>"),
    "gradle": lambda shell: _urls_in_configs(shell, "GRADLE", r"""(?:^[\w.-]+=|["'])"""),
    "bundler": lambda shell: _urls_in_configs(shell, "BUNDLE", '"'),
    "nuget": lambda shell: _urls_in_configs(shell, "NuGet", 'value="'),
}
