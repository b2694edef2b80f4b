"""Notes which changed statements a check's Python runs, and in which test. It alters no code, on disk or in memory.

Each Python of the check loads a copy as `sitecustomize`. From 3.12 on it uses `sys.monitoring`, which costs nothing
outside the changed functions. 3.10 and 3.11 have only `sys.settrace`, which slows all code, so there it stops when its
allowance is used. Older ones do not report every line, and are not watched. `watching.py` describes the notes.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_NOTES = os.path.join(os.path.dirname(_HERE), "notes")
# `watching.py` fills these in: the statement on each line of each file, and the CPU time that may be traced.
FILES: dict[str, dict[int, str]] = {}
TRACED_CPU_S = 0.0
_MAX_HITS = 200_000
_STARTS_A_PROGRAM = frozenset(["subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn"])
# Tests replace such functions.
_open, _write, _close, _variable, _cpu_s = os.open, os.write, os.close, os.environ.get, time.process_time
_realpath, _frame = os.path.realpath, sys._getframe
_written: set[tuple[str, ...]] = set()
_hits: dict[str, int] = {}
_lines_by_name: dict[str, dict[int, str]] = {}
_file_names = tuple(os.path.basename(path) for path in FILES)


def _note(*fields: str) -> None:
    if fields in _written:
        return
    _written.add(fields)
    try:
        file = _open(_NOTES, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        _write(file, ("\t".join(fields) + "\n").encode(errors="replace"))
        _close(file)
    except OSError:
        pass


def _running_test(may_walk: bool = True) -> tuple[str, str]:
    """Return the file and the name of the test that is running. A fixture belongs to no one test."""
    current = _variable("PYTEST_CURRENT_TEST")
    if current:
        file, _, name = current.partition("::")
        return (file, name[:-7]) if name.endswith(" (call)") else ("", "")
    found = "", ""
    frame: Any = _frame() if may_walk else None
    while frame:
        if frame.f_code.co_name.startswith("test"):
            found = frame.f_code.co_filename, frame.f_code.co_name
        frame = frame.f_back
    return found


def _lines_of(file_name: str) -> dict[int, str]:
    """Return the watched lines of the file that some code comes from. The first call notes that it is loaded."""
    if not file_name.endswith(_file_names):
        return {}
    if file_name not in _lines_by_name:
        path = _realpath(file_name)
        _lines_by_name[file_name] = FILES.get(path, {})
        for statement in _lines_by_name[file_name].values():
            _note("watched", statement, "", "")
    return _lines_by_name[file_name]


def _reach(lines: dict[int, str], line: int) -> bool:
    """Note that a line is run, and return whether it is still watched."""
    statement = lines.get(line)
    if statement is None:
        return False
    count = _hits[statement] = _hits.get(statement, 0) + 1
    if count > _MAX_HITS:
        _note("reached", statement, "", "")
        return False
    # A walk up the stack is slow, so in a busy loop it is made only now and then.
    _note("reached", statement, *_running_test(count < 500 or count % 97 == 0))
    return True


def _note_program(event: str, arguments: Any) -> None:
    """A program may run the change unseen. Outside a test, one that inherits this watcher is taken to be seen."""
    test = _running_test()
    env = arguments[-1] if event != "os.system" else None
    inherits = _HERE in str((os.environ if env is None else env).get("PYTHONPATH"))
    is_isolated = any(f"'{option}'" in str(arguments[:2]) for option in ("-I", "-E", "-S", "-i"))
    if test[1] or is_isolated or not inherits:
        _note("blind", "", *test)


def _monitor(monitoring: Any) -> None:
    tool = next(number for number in (4, 3) if monitoring.get_tool(number) is None)
    events = monitoring.events

    def on_start(code: Any, offset: int) -> object:
        lines = _lines_of(code.co_filename)
        if lines and any(line in lines for _, _, line in code.co_lines()):
            monitoring.set_local_events(tool, code, events.LINE)
        return monitoring.DISABLE

    def on_line(code: Any, line: int) -> object:
        return None if _reach(_lines_of(code.co_filename), line) else monitoring.DISABLE

    def on_audit(event: str, arguments: Any) -> None:
        if event in _STARTS_A_PROGRAM:
            _without_failing(_note_program, event, arguments)

    monitoring.use_tool_id(tool, "harness")
    monitoring.register_callback(tool, events.PY_START, on_start)
    monitoring.register_callback(tool, events.LINE, on_line)
    monitoring.set_events(tool, events.PY_START)
    sys.addaudithook(on_audit)


def _trace() -> None:
    """Trace from the moment that a changed file is loaded, unless another tracer is at work."""
    is_watched: dict[object, bool] = {}
    deadline_s = 0.0
    calls = 0

    def on_call(frame: Any, event: str, argument: object) -> Any:
        nonlocal calls
        calls += 1
        if not calls % 2000 and _cpu_s() > deadline_s:
            stop()
        # To ask a frame for its code is an audited event, and slow.
        name = frame.f_globals.get("__file__")
        if name.__class__ is not str or not name.endswith(_file_names):
            return None
        code = frame.f_code
        if code not in is_watched:
            lines = _lines_of(code.co_filename)
            is_watched[code] = any(line in lines for _, _, line in code.co_lines())
        return on_line if is_watched[code] else None

    def on_line(frame: Any, event: str, argument: object) -> Any:
        nonlocal calls
        calls += 1
        if not calls % 2000 and _cpu_s() > deadline_s:
            stop()
        if event == "line":
            _reach(_lines_of(frame.f_code.co_filename), frame.f_lineno)
        return on_line

    def stop() -> None:
        _note("blind", "", "", "")
        sys.modules["threading"].settrace(None)
        sys.settrace(None)

    def start() -> None:
        nonlocal deadline_s
        import atexit
        import threading

        deadline_s = _cpu_s() + TRACED_CPU_S
        if sys.gettrace() or threading.active_count() > 1:
            _note("blind", "", "", "")
        if not sys.gettrace():
            threading.settrace(on_call)
            sys.settrace(on_call)
            atexit.register(at_exit)

    def at_exit() -> None:
        # An error in a tracer, such as too deep a recursion, ends it without a word.
        if sys.gettrace() is not on_call:
            _note("blind", "", "", "")

    def on_audit(event: str, arguments: Any) -> None:
        if event == "exec":
            if not deadline_s and _lines_of(getattr(arguments[0], "co_filename", "")):
                _without_failing(start)
        elif event in _STARTS_A_PROGRAM:
            _without_failing(_note_program, event, arguments)
        elif event == "sys.settrace" and sys.gettrace() is on_call:
            _note("blind", "", "", "")

    sys.addaudithook(on_audit)


def _without_failing(function: Any, *arguments: object) -> None:
    """A check must not fail because it cannot be watched."""
    try:
        function(*arguments)
    except Exception:
        _note("blind", "", "", "")


def _load_hidden_sitecustomize() -> None:
    """Import the `sitecustomize` that this one hides, as `python.py` does. Neither can import from the other."""
    sys.path[:] = (path for path in sys.path if os.path.abspath(path) != _HERE)
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    if hasattr(sys, "monitoring"):
        _without_failing(_monitor, sys.monitoring)
    elif TRACED_CPU_S and sys.version_info[:2] in ((3, 10), (3, 11)) and sys.implementation.name == "cpython":
        _without_failing(_trace)
    else:
        _note("blind", "", "", "")
    _load_hidden_sitecustomize()
