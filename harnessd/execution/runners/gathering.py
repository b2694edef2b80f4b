"""Puts the probes around one try of a check, and reads what they found. All of this does blocking I/O."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from harness_protocol.redaction import redact
from harnessd.config import runner_names
from harnessd.config.project import Check
from harnessd.config.shell_steps import Step
from harnessd.config.values import Command
from harnessd.execution import excerpts
from harnessd.execution.junit import MAX_ID_CHARS, MAX_REPORT_BYTES
from harnessd.execution.runners import cargo, go, probe_reports
from harnessd.execution.runners.results import Results

PROBES = Path(__file__).with_name("probes")
# The folder's path goes unquoted into a shell's command, into lists of folders and into NODE_OPTIONS.
PLAIN_PATH = re.compile(r"[\w./@+-]+")
_SETS_PYTHONPATH = re.compile(r"(?<![^\s;&(])PYTHONPATH=(?=[^\s;&])")
_PYTHON_PROGRAMS = ("python", "python3", "pytest")


class Gathering:
    """The gathering of results in one try of a check.

    `folder` is an empty one outside the checkout, which the check can write to. `command` is the check's, with the
    probes of the runners that its `steps` name.
    """

    def __init__(self, check: Check, steps: Sequence[Step], checkout: Path, folder: Path) -> None:
        self._checkout = checkout
        self._cwd = checkout / check.cwd
        self._folder = folder
        self._script = "\n".join(step.text for step in steps)
        self._output = bytearray()
        self._toolchains: set[str] = set()
        if PLAIN_PATH.fullmatch(str(folder)):
            self._toolchains = runner_names.toolchains_in(self._script)
        self.command = check.run
        if self._toolchains:
            self.command = self._with_probes(check.run)

    def keep_output(self, data: bytes) -> None:
        """Take the next piece of the check's output, since its log may lose the middle. Does no I/O."""
        if self._toolchains & {"go", "cargo"} and len(self._output) <= MAX_REPORT_BYTES:
            self._output += data

    def read(self, status: int) -> Results:
        """Read the results of a check that ended with this status. What cannot be read is left out."""
        results = probe_reports.read(self._folder / "results", self._checkout, self._cwd)
        if 0 < len(self._output) <= MAX_REPORT_BYTES:
            output = excerpts.without_escapes(self._output.decode(errors="replace"))
            if "go" in self._toolchains:
                results.add(go.read(output, self._checkout, self._script))
            if "cargo" in self._toolchains:
                results.add(cargo.read(output, self._checkout, self._cwd))
        # The command may allow a failure, as `|| true` does. Such a test must not count as one that passed.
        if status == 0:
            results.tests = [test for test in results.tests if not test.has_failed]
            results.is_cut_short = False
        results.tests = [test._replace(id=redact(test.id)[:MAX_ID_CHARS]) for test in results.tests]
        return results

    def _with_probes(self, command: Command) -> Command:
        """Set the variables in the check's own shell, where they have the values that its runtime gave them."""
        (self._folder / "results").mkdir()
        settings = [self._wrap(program) for program in ("go", "cargo") if program in self._toolchains]
        if "node" in self._toolchains:
            probe = self._copy("node.cjs", "node/probe.cjs")
            self._copy("node_reporter.cjs", "node/reporter.cjs")
            settings.append(require_in_node(probe))
        if "python" in self._toolchains:
            probes = self._copy("python.py", "python/sitecustomize.py").parent
            settings.append(extend_pythonpath(probes))
            if _SETS_PYTHONPATH.search(self._script):
                settings += [self._wrap(program) for program in _PYTHON_PROGRAMS]
                if isinstance(command, str):
                    command = _SETS_PYTHONPATH.sub(f"PYTHONPATH={probes}:", command)
        return after_settings(settings, command)

    def _wrap(self, program: str) -> str:
        """Make a wrapper for a program, and return the command that puts it on the PATH if the program is there."""
        wrapper = self._copy("wrapper.sh", f"wrappers/{program}/{program}")
        wrapper.chmod(0o755)
        return f'command -v {program} >/dev/null && PATH="{wrapper.parent}:$PATH"'

    def _copy(self, probe: str, place: str) -> Path:
        path = self._folder / place
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(PROBES / probe, path)
        return path


def require_in_node(probe: Path) -> str:
    return f'export NODE_OPTIONS="--require={probe}${{NODE_OPTIONS:+ $NODE_OPTIONS}}"'


def extend_pythonpath(folder: Path) -> str:
    return f'export PYTHONPATH="{folder}${{PYTHONPATH:+:$PYTHONPATH}}"'


def after_settings(settings: Sequence[str], command: Command) -> Command:
    """Return a command that a shell runs after these settings."""
    prelude = "; ".join(settings)
    if isinstance(command, str):
        return f"{prelude}; {command}"
    return ["/bin/sh", "-c", f'{prelude}; exec "$@"', "sh", *command]
