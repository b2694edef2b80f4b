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

from msgspec import Struct

from harness_client.autostart import ask_offline
from harness_client.cli.status import warnings_of
from harness_client.client import Client
from harness_client.hosts import installation, probing, setting_up, transcripts
from harness_client.service import control
from harness_protocol import capture_choices, hosts
from harness_protocol.conversations import HOSTS, Host
from harness_protocol.daemon import CheckIntegrity, GetStatus, Status
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import Places
from harness_protocol.repositories import locate
from harness_protocol.version import VERSION

CODEX_TRUST = "Start `codex`, and trust the harnessd hooks when it asks, or later under /hooks."
_LEAST_GIT = (2, 38)
_LEAST_FREE_BYTES = 200e6
_MAX_LAG_S = 600
_DAY_S = 86400


class Finding(Struct):
    """`status` is ok, note or fault. A fault has a `fix`."""

    check: str
    status: Literal["ok", "note", "fault"]
    detail: str
    fix: str | None = None


def examine(env: Mapping[str, str], cwd: str) -> Iterator[Finding]:
    status = None
    try:
        with Client(name="hctl", home=env.get("HARNESSD_HOME"), autostart=False) as client:
            status = client.call(GetStatus(timeout_s=10))
            yield from _daemon(client, status)
    except HarnessError as error:
        if error.code == ErrorCode.NOT_RUNNING:
            fix = "Run `hctl daemon start`, and then this again."
            yield Finding("daemon", "note", "not running, so its index and model were not checked", fix)
        else:
            yield Finding("daemon", "fault", error.message, error.hint)
    for fault in ask_offline(Places(env), env, "examine-running" if status else "examine", cwd)["faults"]:
        check = "database" if fault["code"] == ErrorCode.UNUSABLE_STATE else "config"
        yield Finding(check, "fault", fault["message"], fault["hint"])
    yield from _service(env)
    yield _git(env)
    present = [host for host in HOSTS if installation.is_present(host, env)]
    for host in HOSTS:
        yield _program(host, env, is_present=host in present)
        if host in present:
            yield from _setup(host, env, cwd, status)
    if setting_up.records(env):
        yield _server(env, cwd)
    yield from _capture(env, cwd, status)


def _daemon(client: Client, now: Status) -> Iterator[Finding]:
    yield Finding("daemon", "ok", f"harnessd {now.version}, pid {now.pid}")
    for warning in warnings_of(now):
        detail, _, fix = warning.rpartition(". ")
        yield Finding("daemon", "fault", detail, fix)
    database = client.call(CheckIntegrity(timeout_s=120))
    if database.faults:
        fix = f"Go back to a backup, such as one in {now.state_folder}/backups: see `hctl restore --help`."
        yield Finding("database", "fault", "; ".join(database.faults), fix)
    elif database.free_disk_bytes < _LEAST_FREE_BYTES:
        yield Finding("database", "fault", "its disk is nearly full", "Free some space; `hctl gc` may help.")
    else:
        yield Finding("database", "ok", f"sound, {database.database_bytes / 1e6:.1f} MB")
    backlog, model = now.outbox, now.embedder
    if backlog.quarantined or backlog.lag_s > _MAX_LAG_S:
        detail = f"{backlog.lag_s:.0f} s behind, with {backlog.quarantined} jobs quarantined"
        yield Finding("index", "fault", detail, "See why in `hctl outbox ls`, and then `hctl outbox retry`.")
    else:
        yield Finding("index", "ok", f"{backlog.lag_s:.0f} s behind" if backlog.lag_s >= 1 else "up to date")
    if model.state == "unavailable":
        fix = 'Search goes on by words alone. Mend the connection, or set embedder = "none" in config.toml.'
        if "onnxruntime" in (model.problem or ""):
            fix = (
                'Search goes on by words alone. Install harnessd with Python 3.13, or set embedder = "none".'
            )
        yield Finding("model", "fault", f"{model.name}: {model.problem}", fix)
    else:
        yield Finding(
            "model", "ok", "none, as is set" if model.state == "off" else f"{model.name}: {model.state}"
        )


def _service(env: Mapping[str, str]) -> Iterator[Finding]:
    if service := control.installed(Places(env)):
        texts = [
            path.read_text(errors="replace") if (path := Path(name)).is_file() else ""
            for name in service.files
        ]
        if all(texts) and sys.executable in html.unescape(texts[-1]).replace("%%", "%"):
            yield Finding("service", "ok", f"{service.name}, under {service.manager}")
        else:
            detail = "its files are missing, or are for another installation"
            yield Finding("service", "fault", detail, "Run `hctl daemon install`.")


def _version_of(program: str, env: Mapping[str, str]) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        said = subprocess.run(
            [program, "--version"],
            env=env,
            input="",
            capture_output=True,
            text=True,
            errors="replace",
            timeout=20,
        )
        if not said.returncode and (number := re.search(r"\d+(\.\d+)+", said.stdout)):
            return number[0]
    return None


def _git(env: Mapping[str, str]) -> Finding:
    version = _version_of("git", env)
    if version and tuple(map(int, version.split("."))) >= _LEAST_GIT:
        return Finding("git", "ok", version)
    return Finding("git", "fault", version or "not found", "Install git 2.38 or later.")


def _program(host: str, env: Mapping[str, str], *, is_present: bool) -> Finding:
    if not shutil.which(host, path=env.get("PATH")):
        fix = "Put it on your PATH, if runs are to use it." if is_present else None
        return Finding(host, "note", "not on your PATH" if is_present else "not installed", fix)
    if version := _version_of(host, env):
        return Finding(host, "ok", version)
    return Finding(host, "fault", f"`{host} --version` fails", f"Install {hosts.TITLES[host]} again.")


def _setup(host: Host, env: Mapping[str, str], cwd: str, now: Status | None) -> Iterator[Finding]:
    record = setting_up.records(env).get(host)
    plan = setting_up.plan(host, env, (record or setting_up.Record()).options)
    fix = f"Run `hctl setup {host}`."
    if plan.refusal:
        yield Finding(f"{host} setup", "fault", plan.refusal, f"Mend that file. {fix}")
        return
    if plan.changes and not record:
        yield Finding(f"{host} setup", "note", "it has neither our hooks nor our MCP server", fix)
        return
    hooks_file = installation.documents(host, env, installation.Options())[0].path
    for name, stale in (
        ("hooks", [change.path for change in plan.changes if change.path == hooks_file]),
        ("MCP", [change.path for change in plan.changes if change.path != hooks_file]),
    ):
        if stale:
            yield Finding(f"{host} {name}", "fault", f"missing from {stale[0]}, or out of date", fix)
        else:
            yield Finding(f"{host} {name}", "ok", "installed")
    if host == "claude" and re.search(
        r'"disableAllHooks"\s*:\s*true', hooks_file.read_text() if hooks_file.exists() else ""
    ):
        yield Finding(
            "claude hook trust",
            "fault",
            "all hooks are disabled",
            f"Take disableAllHooks out of {hooks_file}.",
        )
    if host == "codex" and shutil.which("codex", path=env.get("PATH")):
        yield _codex_trust(env, cwd)
    if now:
        yield _last_capture(host, env, now.captured_at.get(host))


def _codex_trust(env: Mapping[str, str], cwd: str) -> Finding:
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
        return Finding("codex hook trust", "note", f"Codex cannot say: {error}", CODEX_TRUST)
    if skipped or not ours:
        return Finding("codex hook trust", "fault", "Codex skips our hooks, without a word", CODEX_TRUST)
    return Finding("codex hook trust", "ok", "trusted")


def _last_capture(host: Host, env: Mapping[str, str], at: str | None) -> Finding:
    """Capture that fails says nothing, so it is compared with when the host last wrote a transcript."""
    check, fix = (
        f"{host} capture",
        f"Send {hosts.TITLES[host]} a prompt in a new session, and run this again.",
    )
    if at is None:
        return Finding(check, "note", "nothing has been captured yet", fix)
    used_at = 0.0
    with suppress(OSError):
        used_at = max((stored.changed_at for stored in transcripts.find(host, env)), default=0.0)
    if used_at - datetime.fromisoformat(at).timestamp() > _DAY_S:
        used = f"{datetime.fromtimestamp(used_at, UTC):%Y-%m-%d}"
        return Finding(check, "note", f"last at {at[:19]}Z, though it was used on {used}", fix)
    return Finding(check, "ok", f"last at {at[:19]}Z")


def _server(env: Mapping[str, str], cwd: str) -> Finding:
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "hctl", "version": VERSION},
    }
    calls = [("initialize", hello), ("notifications/initialized", {}), ("tools/list", {})]
    try:
        tools = probing.converse([installation.own_program(), "mcp"], env, cwd, calls)["tools"]
    except OSError as error:
        return Finding(
            "MCP server",
            "fault",
            str(error),
            "Run `hctl mcp` in a terminal to see why, or install harnessd again.",
        )
    return Finding("MCP server", "ok", f"answers, with {len(tools)} read-only tools")


def _capture(env: Mapping[str, str], cwd: str, now: Status | None) -> Iterator[Finding]:
    places = Places(env)
    if not capture_choices.is_captured(places.state, locate(cwd)):
        yield Finding("capture", "note", "off for this project", "To turn it on: `hctl capture on`.")
    if waiting := len(list(Path(places.spool).glob("*.json"))):
        yield Finding(
            "spool", "note", f"{waiting} messages wait for the daemon", "The next hook or start takes them."
        )
    with suppress(FileNotFoundError):
        failed_at = datetime.fromtimestamp(os.stat(places.hook_fault).st_mtime, UTC)
        since = [
            at for at in (now.captured_at.values() if now else ()) if datetime.fromisoformat(at) > failed_at
        ]
        if not since:
            detail = f"failed at {failed_at:%Y-%m-%dT%H:%M:%S}Z: {Path(places.hook_fault).read_text(errors='replace')}"
            yield Finding("last hook", "fault", detail, "Run `hctl setup`, and send your agent a prompt.")
