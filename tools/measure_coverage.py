"""Runs pytest, and reports the branch coverage of every process of ours. Run it with `make coverage`.

coverage.py finds child processes through an environment variable, but the tests, hctl and the daemon all give their
children a clean environment. So this puts a .pth file into its own virtual environment, which has every Python that
starts there run `coverage_startup.py`.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tools import coverage_startup
from tools.coverage_startup import DATA_FILE, OUTPUT, PYTEST_VARIABLE


def main() -> int:
    """Run pytest with this program's arguments, print the report, and return pytest's exit status."""
    if Path(sys.prefix).name != "coverage":
        sys.exit("This would slow down every later test in this environment. Run it with `make coverage`.")
    _install_startup_hook()
    shutil.rmtree(OUTPUT, ignore_errors=True)
    os.makedirs(OUTPUT)

    tests = subprocess.run(
        [sys.executable, "-m", "pytest", *sys.argv[1:]], env=os.environ | {PYTEST_VARIABLE: "1"}
    )
    for step in (["combine", "--quiet"], ["report"], ["html", "--directory", f"{OUTPUT}/html"]):
        subprocess.run([sys.executable, "-m", "coverage", *step, "--data-file", DATA_FILE], check=True)
    return tests.returncode


def _install_startup_hook() -> None:
    """Write the .pth file. Python executes a line there only if it starts with `import`."""
    packages = Path(sysconfig.get_path("purelib"))
    # A copy, since a Python in the sandbox can read its environment and not this repository.
    copy = repr(shutil.copy(coverage_startup.__file__, packages / "measure_harnessd.txt").as_posix())
    source = repr(coverage_startup.__file__)
    line = f"import os; exec(open({copy}).read() + 'start_if_ours()', dict(__file__={source}))\n"
    (packages / "measure_harnessd.pth").write_text(line)


if __name__ == "__main__":
    sys.exit(main())
