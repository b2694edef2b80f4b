"""Starts measuring coverage in a process of ours. `measure_coverage.py` has every Python of its environment run this.

A process that the tests' fork server forks goes on with that server's measurement. Imports are late, so that other
processes, such as a test project's checks, load nothing more.
"""

import os
import sys

ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
OUTPUT = os.path.join(ROOT, "dist", "coverage")
DATA_FILE = os.path.join(OUTPUT, "data")
# Set for pytest and its workers, in which some tests run the daemon.
PYTEST_VARIABLE = "HARNESSD_MEASURE_COVERAGE"

_SOURCES = [os.path.join(ROOT, folder) for folder in ("harnessd", "harness_client", "protocol")]
_OUR_SCRIPTS = ("/hctl", "/harnessd", "/forking.py", "/supervisor.py")
_OUR_MODULES = ("harnessd", "harness_client")
_SAVE_EVERY_S = 0.5


def start_if_ours() -> None:
    """Start measuring, if this process is pytest or one of our programs."""
    is_pytest = PYTEST_VARIABLE in os.environ
    is_ours = any(word.endswith(_OUR_SCRIPTS) or word.startswith(_OUR_MODULES) for word in sys.orig_argv[1:4])
    # A virtual environment may run a .pth file twice.
    if not (is_pytest or is_ours) or "coverage" in sys.modules:
        return
    import coverage

    options = {"data_file": DATA_FILE, "config_file": os.path.join(ROOT, "pyproject.toml"), "auto_data": True}
    if is_pytest:
        # This lists the files that nothing imports too, which costs too much to do in every process.
        measurement = coverage.Coverage(source_dirs=_SOURCES, **options)
    else:
        measurement = coverage.Coverage(include=[f"{folder}/*" for folder in _SOURCES], **options)
        _save_often(measurement)
        # Saving empties the measurement, so the fork server's children do not each save its imports again.
        os.register_at_fork(before=measurement.save)
    measurement.start()
    _let_supervisors_load_site()


def _save_often(measurement) -> None:
    """Save in the background, since the daemon ends its indexers with SIGKILL, and tests end the daemon so.

    This begins when the process starts its first thread, because the fork server must have none.
    """
    import threading
    import time

    start_thread = threading.Thread.start
    save = measurement.save
    # Two threads that save at once crash SQLite.
    saving = threading.Lock()

    def keep_saving() -> None:
        while True:
            time.sleep(_SAVE_EVERY_S)
            with saving:
                # This writes what is new, where `save` would also hash and rename the whole file.
                measurement.get_data()

    def save_at_exit() -> None:
        # The lock is kept, so that the process does not end in the middle of a later write.
        if saving.acquire(timeout=10):
            save()

    def start_with_saver(thread: threading.Thread) -> None:
        threading.Thread.start = start_thread
        measurement.save = save_at_exit
        threading.Thread(target=keep_saving, daemon=True).start()
        thread.start()

    threading.Thread.start = start_with_saver


def _let_supervisors_load_site() -> None:
    """Drop the `-S` with which the daemon starts a supervisor, since it turns .pth files off."""
    import subprocess

    start_process = subprocess.Popen.__init__

    def start_with_site(self, args, *rest, **options) -> None:
        if isinstance(args, list) and args[:3] == [sys.executable, "-I", "-S"]:
            args = [*args[:2], *args[3:]]
        start_process(self, args, *rest, **options)

    subprocess.Popen.__init__ = start_with_site
