"""Writes down the results of pytest, unittest and doctest. A check's Python loads a copy as `sitecustomize`.

It runs in whatever Python the checks use, from 3.7 on, and imports next to nothing until a runner starts. Only the
outermost run is recorded. `probe_reports.py` reads what it writes.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_FOLDER = os.path.dirname(_HERE)
# Of several results for one test, such as those of its subtests, the last in this list stands.
_SEVERITY = ["skipped", "passed", "xfailed", "errored", "failed"]


class _Run:
    """The results of one run of a runner."""

    current: _Run | None = None

    def __init__(self, runner: str) -> None:
        self._runner = runner
        self._tests: dict[tuple[str, str], dict[str, str]] = {}
        _Run.current = self
        for name in ("PYTHONPATH", "PATH"):
            entries = os.environ.get(name, "").split(os.pathsep)
            kept = [entry for entry in entries if not entry.startswith(_FOLDER + os.sep)]
            if not kept:
                del os.environ[name]
            elif kept != entries:
                os.environ[name] = os.pathsep.join(kept)

    def add(self, file: str, name: str, status: str, detail: str = "") -> None:
        test = self._tests.setdefault((file, name), {"name": name, "status": status, "detail": ""})
        test["status"] = max(test["status"], status, key=_SEVERITY.index)
        test["detail"] = f"{test['detail']}\n{detail}".strip()

    def finish(self, is_cut_short: bool = False) -> None:
        import json
        import tempfile
        import time

        _Run.current = None
        tests = [{"file": os.path.realpath(file), **test} for (file, _), test in self._tests.items()]
        report = {"runner": self._runner, "tests": tests, "is_cut_short": is_cut_short}
        try:
            handle, _ = tempfile.mkstemp(".json", f"{time.time_ns()}-", dir=os.path.join(_FOLDER, "results"))
            with open(handle, "w", encoding="utf-8", errors="replace") as output:
                json.dump(report, output, ensure_ascii=False)
        except OSError:
            pass


def _patch_pytest(module: Any) -> None:
    class Plugin:
        run: _Run | None = None

        @module.hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
        def pytest_cmdline_main(self, config: Any) -> None:
            if _Run.current:
                return
            self.run = _Run("pytest")
            self.root = str(getattr(config, "rootpath", None) or config.rootdir)
            self.is_cut_short = True
            # Without these, one broken import, or a project's `addopts = "-x"`, hides every later result.
            config.option.continue_on_collection_errors = True
            config.option.maxfail = 0

        def pytest_collectreport(self, report: Any) -> None:
            if not report.passed:
                self.add(report.nodeid.partition("::")[0], "errored" if report.failed else "skipped", report)

        def pytest_runtest_logreport(self, report: Any) -> None:
            if report.failed:
                self.add(report.nodeid, "failed" if report.when == "call" else "errored", report)
            elif report.skipped:
                self.add(report.nodeid, "xfailed" if hasattr(report, "wasxfail") else "skipped", report)
            elif report.passed and report.when == "call":
                self.add(report.nodeid, "passed", report)

        def pytest_sessionfinish(self, exitstatus: int) -> None:
            self.is_cut_short = exitstatus in (2, 3)

        def pytest_unconfigure(self) -> None:
            if self.run:
                self.run.finish(self.is_cut_short)

        def add(self, node: str, status: str, report: Any) -> None:
            detail = ""
            if report.failed:
                printed = [f"--- {title} ---\n{text}" for title, text in report.sections]
                detail = "\n".join([report.longreprtext, *printed])
            path, _, name = node.partition("::")
            if self.run:
                self.run.add(os.path.join(self.root, path), name, status, detail)

    create = module.PytestPluginManager.__init__

    def create_with_plugin(self: Any, *args: Any, **options: Any) -> None:
        create(self, *args, **options)
        if not _Run.current:
            self.register(Plugin(), "harness-results")

    module.PytestPluginManager.__init__ = create_with_plugin


def _patch_unittest(module: Any) -> None:
    run_tests = module.TextTestRunner.run
    result_class = module.result.TestResult
    start_test = result_class.startTest

    def run_and_record(self: Any, *args: Any, **options: Any) -> Any:
        if _Run.current:
            return run_tests(self, *args, **options)
        run = _Run("unittest")
        started = []

        def note_start(result: Any, test: Any) -> None:
            started.append((result, _place_of(test)))
            start_test(result, test)

        result_class.startTest = note_start
        try:
            result = run_tests(self, *args, **options)
        finally:
            result_class.startTest = start_test
        fates = [
            *((test, "failed", detail) for test, detail in result.failures + result.errors),
            *((test, "failed", "It was expected to fail.") for test in result.unexpectedSuccesses),
            *((test, "xfailed", "") for test, _ in result.expectedFailures),
            # A test goes on after one of its subtests is skipped.
            *((test, "skipped", "") for test, _ in result.skipped if not hasattr(test, "test_case")),
        ]
        told = set()
        for test, status, detail in fates:
            file, name = _place_of(test)
            told.add((file, name))
            if hasattr(test, "test_case"):
                detail = f"{test}\n{detail}"
            run.add(file, name, "errored" if status == "failed" and not name else status, detail)
        for owner, place in started:
            if owner is result and place not in told:
                run.add(*place, "passed")
        run.finish(bool(result.shouldStop))
        return result

    module.TextTestRunner.run = run_and_record


def _place_of(test: Any) -> tuple[str, str]:
    """Return the file and the name of a unittest case. What stands for a module or a class has no name."""
    test = getattr(test, "test_case", test) if type(test).__name__ == "_SubTest" else test
    kind = type(test)
    method = getattr(test, "_testMethodName", "")
    if hasattr(test, "_dt_test"):
        return _place_of_doctest(test._dt_test)
    if kind.__module__ == "unittest.loader":
        return _file_of(method), ""
    if kind.__name__ == "_ErrorHolder":
        # As in "setUpClass (tests.test_cart.CartTest)".
        return _file_of(test.description.partition("(")[2].rstrip(")")), ""
    return _file_of(kind.__module__), f"{kind.__name__}::{method}"


def _file_of(dotted: str) -> str:
    """Find the file of a module, which may have failed to load, or of something within one."""
    while dotted:
        loaded = getattr(sys.modules.get(dotted), "__file__", None)
        if loaded:
            return os.path.join(_START, loaded)
        for folder in sys.path:
            for ending in (".py", os.sep + "__init__.py"):
                path = os.path.join(_START, folder, dotted.replace(".", os.sep) + ending)
                if os.path.isfile(path):
                    return path
        dotted = dotted.rpartition(".")[0]
    return os.sep


def _place_of_doctest(test: Any) -> tuple[str, str]:
    return os.path.join(_START, test.filename or os.sep), test.name


def _patch_doctest(module: Any) -> None:
    run_examples = module.DocTestRunner.run

    def run_and_record(
        self: Any, test: Any, compileflags: Any = None, out: Any = None, *args: Any, **options: Any
    ) -> Any:
        if _Run.current or not test.examples:
            return run_examples(self, test, compileflags, out, *args, **options)
        run = _Run("doctest")
        write = out or sys.stdout.write
        printed = []

        def keep(text: str) -> None:
            printed.append(text)
            write(text)

        result = run_examples(self, test, compileflags, keep, *args, **options)
        if result.failed:
            run.add(*_place_of_doctest(test), "failed", "".join(printed))
        elif result.attempted > getattr(result, "skipped", 0):
            run.add(*_place_of_doctest(test), "passed")
        else:
            run.add(*_place_of_doctest(test), "skipped")
        # `python -m doctest` stops at the first file that fails.
        run.finish(bool(result.failed) and sum(not word.startswith("-") for word in sys.argv[1:]) > 1)
        return result

    module.DocTestRunner.run = run_and_record


def _patch_tox(module: Any) -> None:
    """tox gives its commands few of its own variables, so this probe is added to each."""
    create = module.ExecuteRequest.__init__

    def create_with_probe(self: Any, *args: Any, **options: Any) -> None:
        create(self, *args, **options)
        if not _Run.current:
            folders = filter(None, [_HERE, self.env.get("PYTHONPATH")])
            self.env = {**self.env, "PYTHONPATH": os.pathsep.join(folders)}

    module.ExecuteRequest.__init__ = create_with_probe


_PATCHES: dict[str, Callable[[Any], None]] = {
    "_pytest.config": _patch_pytest,
    "unittest.runner": _patch_unittest,
    "doctest": _patch_doctest,
    "tox.execute.request": _patch_tox,
}


class _Finder:
    """Patches each runner's module once it has been imported."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _PATCHES:
            return None
        from importlib.machinery import PathFinder, SourceFileLoader

        spec = PathFinder.find_spec(name, path)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None

        class Loader(SourceFileLoader):
            def exec_module(self, module: Any) -> None:
                SourceFileLoader(self.name, self.path).exec_module(module)
                try:  # noqa: SIM105
                    _PATCHES[name](module)
                except AttributeError:
                    pass  # It is a version that we do not know, or another module of that name.

            def get_code(self, fullname: str) -> Any:
                # `python -m doctest` asks for the code, and would run a copy that is not patched.
                if name == "doctest":
                    return compile("import doctest; raise SystemExit(doctest._test())", self.path, "exec")
                return super().get_code(fullname)

        spec.loader = Loader(name, spec.loader.path)
        return spec


def _load_hidden_sitecustomize() -> None:
    """Import the `sitecustomize` that this one hides, if there is one.

    `python_shim` has the same code. Either may be loaded without the other, and neither can import from the daemon.
    """
    sys.path[:] = (path for path in sys.path if os.path.abspath(path) != _HERE)
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


_START = os.getcwd()
if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Finder)
    _load_hidden_sitecustomize()
