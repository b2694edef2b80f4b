"""Which checks an interactive agent may have the daemon run: those that a person has read."""

from pathlib import Path

from msgspec import UNSET, structs

from harness_protocol.attached import Trust
from harness_protocol.events import digest
from harnessd.config.project import Check, ProjectConfig
from harnessd.config.values import as_text
from harnessd.store import events
from harnessd.store.transaction import Reader, Transaction

# Besides the checks: what else is run, what it is given, and what would weaken the proof if it were changed.
_SETTINGS = ("setup", "teardown", "copy", "caches", "pass_env", "hosts", "protect", "test_files")


def describe(db: Reader, git_dir: Path, config: ProjectConfig) -> Trust:
    """What a person would be trusting, its digest, and whether they have."""
    settings = {name: getattr(config, name) for name in _SETTINGS if getattr(config, name)}
    if config.install:
        settings["install"] = config.install.run
        settings["install inputs"] = config.install.inputs
    if config.git_hooks is not UNSET:
        settings["git_hooks"] = config.git_hooks
    terms = [f"{name}: {as_text(value)}" for name, value in settings.items()]
    checks = {name: _without_defaults(check) for name, check in config.checks.items()}
    for name, check in config.checks.items():
        terms.append(f"check {name}: {check.shell_line}")
        terms += [
            f"check {name}, {key}: {value}"
            for key, value in checks[name].items()
            if key not in ("run", "cwd")
        ]
    whole = digest([settings, checks])[:32]
    is_trusted = db.value("SELECT 1 FROM trusted_checks WHERE git_dir = ? AND digest = ?", git_dir, whole)
    return Trust(digest=whole, is_trusted=bool(is_trusted), terms=terms)


def grant(db: Transaction, git_dir: Path, trust: Trust) -> None:
    """Record that a person trusts exactly these checks."""
    db.execute(
        "INSERT OR IGNORE INTO trusted_checks VALUES (?, ?, ?, ?)",
        git_dir,
        trust.digest,
        db.origin.actor,
        db.now,
    )
    summary = f"{db.origin.actor} trusts the checks {trust.digest[:12]}"
    events.append(
        db, events.Scope(None, git_dir), "checks.trusted", None, summary=summary, digest=trust.digest
    )


def revoke(db: Transaction, git_dir: Path) -> None:
    if db.execute("DELETE FROM trusted_checks WHERE git_dir = ?", git_dir):
        summary = f"{db.origin.actor} trusts no checks any longer"
        events.append(db, events.Scope(None, git_dir), "checks.distrusted", None, summary=summary)


def _without_defaults(check: Check) -> dict[str, object]:
    """The settings of a check less its defaults, so that a release which adds a key does not end anyone's trust."""
    usual = structs.asdict(Check(run=""))
    return {key: value for key, value in structs.asdict(check).items() if value != usual[key]}
