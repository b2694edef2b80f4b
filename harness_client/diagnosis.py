"""The checks of `hctl doctor`. None of them starts the daemon or changes anything."""

import html
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from msgspec import Struct, convert, structs

from harness_client.autostart import run_offline_step
from harness_client.cli import sandbox_text
from harness_client.cli.status import list_warnings
from harness_client.client import Client
from harness_client.hosts import installation, probing, setup_plan, transcripts
from harness_client.service import control
from harness_protocol import capture_choices, hosts
from harness_protocol.conversations import HOSTS, Host
from harness_protocol.daemon import (
    MULTILINGUAL_EMBEDDER,
    CheckIntegrity,
    EmbedderStatus,
    GetStatus,
    OutboxCounts,
    Status,
)
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import Places
from harness_protocol.projects import RuntimeUsed
from harness_protocol.repositories import locate
from harness_protocol.version import VERSION

CODEX_TRUST = "Start `codex`, and trust the harnessd hooks when it asks, or later under /hooks."
_MIN_GIT_VERSION = "2.38"
_MIN_FREE_BYTES = 200e6
_MAX_LAG_S = 600
_NOTABLY_NOT_ENGLISH = 0.2
_DAY_S = 86400


class CheckResult(Struct):
    """The result of one check. Every fault has a `fix`."""

    check: str
    status: Literal["ok", "note", "fault"]
    detail: str
    fix: str | None = None


def examine(env: Mapping[str, str], cwd: str) -> Iterator[CheckResult]:
    """Run every check, and yield each result as soon as it is known."""
    status = None
    try:
        with Client(name="hctl", home=env.get("HARNESSD_HOME"), autostart=False) as client:
            status = client.call(GetStatus(timeout_s=10))
            yield from _check_daemon(client, status)
    except HarnessError as error:
        if error.code == ErrorCode.NOT_RUNNING:
            fix = "Run `hctl daemon start`, and then this again."
            yield CheckResult("daemon", "note", "not running, so its index and model were not checked", fix)
        else:
            yield CheckResult("daemon", "fault", error.message, error.hint)
    for fault in run_offline_step(Places(env), env, "examine-running" if status else "examine", cwd)[
        "faults"
    ]:
        check = "database" if fault["code"] == ErrorCode.UNUSABLE_STATE else "config"
        yield CheckResult(check, "fault", fault["message"], fault["hint"])
    yield from _check_service(env)
    yield _check_git(env)
    yield from _check_runtimes(env, cwd)
    present = [host for host in HOSTS if installation.is_present(host, env)]
    for host in HOSTS:
        yield _check_host_program(host, env, is_present=host in present)
        if host in present:
            yield from _check_setup(host, env, cwd, status)
    if setup_plan.records(env):
        yield _check_mcp_server(env, cwd)
    yield from _check_capture(env, cwd, status)


def _check_daemon(client: Client, status: Status) -> Iterator[CheckResult]:
    """Check a running daemon: its warnings, its database, its index and its embedding model."""
    yield CheckResult("daemon", "ok", f"harnessd {status.version}, pid {status.pid}")
    for warning in list_warnings(status):
        detail, _, fix = warning.rpartition(". ")
        yield CheckResult("daemon", "fault", detail, fix)
    database = client.call(CheckIntegrity(timeout_s=120))
    if database.faults:
        fix = f"Go back to a backup, such as one in {status.state_folder}/backups: see `hctl restore --help`."
        yield CheckResult("database", "fault", "; ".join(database.faults), fix)
    elif database.free_disk_bytes < _MIN_FREE_BYTES:
        yield CheckResult(
            "database", "fault", "its disk is nearly full", "Free some space; `hctl gc` may help."
        )
    else:
        yield CheckResult("database", "ok", f"sound, {database.database_bytes / 1e6:.1f} MB")
    yield _check_index(status.outbox)
    yield _check_model(status.embedder)
    if database.unread_share >= _NOTABLY_NOT_ENGLISH:
        detail = (
            f"{database.unread_share:.0%} of your latest memories and prompts are not in English. "
            "The model reads only English, so they are found by their words alone"
        )
        fix = (
            f'To find them by meaning too, set embedder = "{MULTILINGUAL_EMBEDDER}" at the top of config.toml, '
            "and run `hctl daemon stop`. It is a download of 480 MB."
        )
        yield CheckResult("languages", "note", detail, fix)


def _check_index(backlog: OutboxCounts) -> CheckResult:
    if backlog.quarantined or backlog.lag_s > _MAX_LAG_S:
        detail = f"{backlog.lag_s:.0f} s behind, with {backlog.quarantined} jobs quarantined"
        return CheckResult(
            "index", "fault", detail, "See why in `hctl outbox ls`, and then `hctl outbox retry`."
        )
    if backlog.lag_s >= 1:
        return CheckResult("index", "ok", f"{backlog.lag_s:.0f} s behind")
    return CheckResult("index", "ok", "up to date")


def _check_model(model: EmbedderStatus) -> CheckResult:
    if model.state == "off":
        return CheckResult("model", "ok", "none, as is set")
    if model.state != "unavailable":
        return CheckResult("model", "ok", f"{model.name}: {model.state}")
    fix = 'Fix the connection, or set embedder = "none" in config.toml.'
    if "onnxruntime" in (model.problem or ""):
        fix = 'Install harnessd with Python 3.13, or set embedder = "none".'
    return CheckResult(
        "model", "fault", f"{model.name}: {model.problem}", f"Search goes on by words alone. {fix}"
    )


def _check_service(env: Mapping[str, str]) -> Iterator[CheckResult]:
    """Check that an installed service's files exist, and start this installation's Python."""
    service = control.installed(Places(env))
    if not service:
        return
    texts = [_read_if_present(Path(name)) for name in service.files]
    if all(texts) and sys.executable in html.unescape(texts[-1]).replace("%%", "%"):
        yield CheckResult("service", "ok", f"{service.name}, under {service.manager}")
    else:
        detail = "its files are missing, or are for another installation"
        yield CheckResult("service", "fault", detail, "Run `hctl daemon install`.")


def _read_if_present(path: Path) -> str:
    if not path.is_file():
        return ""
    return path.read_text(errors="replace")


def _read_version(program: str, env: Mapping[str, str]) -> str | None:
    """Return the version that `PROGRAM --version` prints, or None if that fails."""
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            [program, "--version"],
            env=env,
            input="",
            capture_output=True,
            text=True,
            errors="replace",
            timeout=20,
        )
        number = re.search(r"\d+(\.\d+)+", done.stdout)
        if number and not done.returncode:
            return number[0]
    return None


def _is_older(version: str, other: str) -> bool:
    return list(map(int, version.split("."))) < list(map(int, other.split(".")))


def _check_git(env: Mapping[str, str]) -> CheckResult:
    version = _read_version("git", env)
    if version and not _is_older(version, _MIN_GIT_VERSION):
        return CheckResult("git", "ok", version)
    return CheckResult("git", "fault", version or "not found", f"Install git {_MIN_GIT_VERSION} or later.")


def _check_runtimes(env: Mapping[str, str], cwd: str) -> Iterator[CheckResult]:
    """Probe what would confine a run's agents and checks, and show the hosts that its project has learned."""
    try:
        report = run_offline_step(Places(env), env, "runtimes", cwd)
    except HarnessError:
        # The settings cannot be read, which another check reports.
        return
    results = {role: _check_runtime(convert(used, RuntimeUsed)) for role, used in report["used"].items()}
    for role, problem in report["problems"].items():
        results[role] = CheckResult("sandbox", "fault", problem["message"], problem["hint"])
    if results["agents"] == results["checks"]:
        yield results["agents"]
    else:
        yield from (structs.replace(result, check=f"{role}' sandbox") for role, result in results.items())
    if report["learned_hosts"]:
        yield CheckResult("learned hosts", "ok", ", ".join(report["learned_hosts"]))


def _check_runtime(runtime: RuntimeUsed) -> CheckResult:
    if runtime.name == "process":
        fix = 'To confine them, take "process" out of [runtime] in your config.toml.'
        return CheckResult("sandbox", "note", "none, as is set: commands run with all your rights", fix)
    if runtime.lacks:
        return CheckResult("sandbox", "note", sandbox_text.describe_gaps(runtime), runtime.to_close)
    return CheckResult("sandbox", "ok", sandbox_text.name_backend(runtime))


def _check_host_program(host: str, env: Mapping[str, str], *, is_present: bool) -> CheckResult:
    if not shutil.which(host, path=env.get("PATH")):
        if is_present:
            return CheckResult(
                host, "note", "not on your PATH", "Put it on your PATH, if runs are to use it."
            )
        return CheckResult(host, "note", "not installed")
    version = _read_version(host, env)
    title = hosts.TITLES[host]
    if not version:
        return CheckResult(host, "fault", f"`{host} --version` fails", f"Install {title} again.")
    needed = hosts.MIN_VERSIONS.get(host)
    if needed and _is_older(version, needed):
        return CheckResult(host, "fault", f"{version}, and a run needs {needed}", f"Update {title}.")
    tested = hosts.TESTED_VERSIONS[host]
    if _is_older(version, tested):
        detail = f"{version}, and harnessd is tested with {tested}"
        return CheckResult(host, "note", detail, f"If a run cannot start it, update {title}.")
    return CheckResult(host, "ok", version)


def _check_setup(
    host: Host, env: Mapping[str, str], cwd: str, status: Status | None
) -> Iterator[CheckResult]:
    """Check that a host has our hooks and MCP server, that it runs the hooks, and that they capture."""
    record = setup_plan.records(env).get(host)
    plan = setup_plan.plan(host, env, (record or setup_plan.SetupRecord()).options)
    fix = f"Run `hctl setup {host}`."
    if plan.refusal:
        yield CheckResult(f"{host} setup", "fault", plan.refusal, f"Fix that file. {fix}")
        return
    if plan.changes and not record:
        yield CheckResult(f"{host} setup", "note", "it has neither our hooks nor our MCP server", fix)
        return
    hooks_file = installation.documents(host, env, installation.Options())[0].path
    for name, stale in (
        ("hooks", [change.path for change in plan.changes if change.path == hooks_file]),
        ("MCP", [change.path for change in plan.changes if change.path != hooks_file]),
    ):
        if stale:
            yield CheckResult(f"{host} {name}", "fault", f"missing from {stale[0]}, or out of date", fix)
        else:
            yield CheckResult(f"{host} {name}", "ok", "installed")
    if host == "claude" and re.search(r'"disableAllHooks"\s*:\s*true', _read_if_present(hooks_file)):
        yield CheckResult(
            "claude hook trust",
            "fault",
            "all hooks are disabled",
            f"Take disableAllHooks out of {hooks_file}.",
        )
    if host == "codex" and shutil.which("codex", path=env.get("PATH")):
        yield _check_codex_trust(env, cwd)
    if status:
        yield _check_last_capture(host, env, status.captured_at.get(host))


def _check_codex_trust(env: Mapping[str, str], cwd: str) -> CheckResult:
    """Ask Codex whether it trusts our hooks, since it silently skips those that it does not."""
    hello = {"clientInfo": {"name": "hctl", "version": VERSION}}
    calls = [("initialize", hello), ("initialized", {}), ("hooks/list", {"cwds": [cwd]})]
    try:
        listed = probing.converse(["codex", "app-server"], env, cwd, calls)
        ours = [
            hook
            for place in listed["data"]
            for hook in place["hooks"]
            if " hook codex" in str(hook.get("command"))
        ]
        skipped = [hook for hook in ours if hook["trustStatus"] != "trusted" or not hook.get("enabled", True)]
    except (OSError, LookupError, TypeError) as error:
        return CheckResult("codex hook trust", "note", f"Codex cannot say: {error}", CODEX_TRUST)
    if skipped or not ours:
        return CheckResult("codex hook trust", "fault", "Codex silently skips our hooks", CODEX_TRUST)
    return CheckResult("codex hook trust", "ok", "trusted")


def _check_last_capture(host: Host, env: Mapping[str, str], at: str | None) -> CheckResult:
    """Check that capture works. It fails silently, so its last success is compared with the host's last transcript."""
    check = f"{host} capture"
    fix = f"Send {hosts.TITLES[host]} a prompt in a new session, and run this again."
    if at is None:
        return CheckResult(check, "note", "nothing has been captured yet", fix)
    used_at = 0.0
    with suppress(OSError):
        used_at = max((stored.changed_at for stored in transcripts.find(host, env)), default=0.0)
    if used_at - datetime.fromisoformat(at).timestamp() > _DAY_S:
        used = f"{datetime.fromtimestamp(used_at, UTC):%Y-%m-%d}"
        return CheckResult(check, "note", f"last at {at[:19]}Z, though it was used on {used}", fix)
    return CheckResult(check, "ok", f"last at {at[:19]}Z")


def _check_mcp_server(env: Mapping[str, str], cwd: str) -> CheckResult:
    """Start our MCP server, and check that it lists its tools."""
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "hctl", "version": VERSION},
    }
    calls = [("initialize", hello), ("notifications/initialized", {}), ("tools/list", {})]
    try:
        tools = probing.converse([installation.own_program(), "mcp"], env, cwd, calls)["tools"]
    except OSError as error:
        return CheckResult(
            "MCP server",
            "fault",
            str(error),
            "Run `hctl mcp` in a terminal to see why, or install harnessd again.",
        )
    return CheckResult("MCP server", "ok", f"answers, with {len(tools)} read-only tools")


def _check_capture(env: Mapping[str, str], cwd: str, status: Status | None) -> Iterator[CheckResult]:
    """Report capture that is off here, messages in the spool, and a hook that failed since the last success."""
    places = Places(env)
    if not capture_choices.is_captured(places.state, locate(cwd)):
        yield CheckResult("capture", "note", "off for this project", "To turn it on: `hctl capture on`.")
    waiting = len(list(Path(places.spool).glob("*.json")))
    if waiting:
        yield CheckResult(
            "spool", "note", f"{waiting} messages wait for the daemon", "The next hook or start takes them."
        )
    with suppress(FileNotFoundError):
        failed_at = datetime.fromtimestamp(os.stat(places.hook_fault).st_mtime, UTC)
        captured_at = status.captured_at if status else {}
        if not any(datetime.fromisoformat(at) > failed_at for at in captured_at.values()):
            detail = f"failed at {failed_at:%Y-%m-%dT%H:%M:%S}Z: {Path(places.hook_fault).read_text(errors='replace')}"
            yield CheckResult("last hook", "fault", detail, "Run `hctl setup`, and send your agent a prompt.")
