"""Reads from git what the rules need to know of a change, within limits. It does blocking I/O."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from harnessd.git.repository import Git
from harnessd.proof.changed_code import ChangedCode
from harnessd.proof.changed_files import ChangedFiles
from harnessd.proof.signs.files import File, is_auxiliary, is_prose
from harnessd.proof.signs.task import TaskWords
from harnessd.proof.signs.work import Work
from harnessd.syntax import trees

_MAX_FILE_CHARS = 500_000
_MAX_CHANGED_CHARS = 4_000_000
_MAX_TEST_CHARS = 1_500_000
_MAX_TEST_FILES = 40
_MAX_SEARCHED_NAMES = 50


def read_work(project_git: Git, commit: str, changed: ChangedFiles, task: str) -> Work:
    """Read the changed code of a commit, and the tests that may bear on it."""
    paths = {change.path for change in changed.changes}

    @cache
    def unchanged_with(*words: str) -> list[str]:
        found = _files_with(project_git, commit, words)
        return [path for path in found if path not in paths and not is_prose(path)]

    files = _within_limits(sorted(changed.code, key=lambda code: is_auxiliary(code.path)), _MAX_CHANGED_CHARS)
    other_paths = sorted(paths - {file.path for file in files})
    work = Work(
        task=TaskWords(task),
        files=files,
        other_paths=other_paths,
        unchanged_with=unchanged_with,
        is_test=changed.is_test,
    )
    if any(file.new.source or file.new.cases for file in files):
        tracked = project_git.entries("ls-tree", "-r", "-z", "--name-only", commit)
        names = _names_to_search(files)
        related = _related_tests(
            work, [path for path in tracked if path not in paths], unchanged_with(*names)
        )
        work.unchanged_tests = _read_tests(changed, commit, related)
    return work


def _files_with(project_git: Git, commit: str, words: Sequence[str]) -> list[str]:
    if not words:
        return []
    patterns = [option for word in words for option in ("-e", word)]
    found = project_git.attempt("grep", "-I", "-l", "-z", "-w", "-F", *patterns, commit, "--")
    return [entry.partition(":")[2] for entry in found.text.split("\0")[:-1]]


def _within_limits(codes: Sequence[ChangedCode], budget_chars: int) -> list[File]:
    files = []
    for code in codes:
        size = len(code.old) + len(code.new)
        if max(len(code.old), len(code.new)) <= _MAX_FILE_CHARS and size <= budget_chars:
            budget_chars -= size
            if "\r" in code.old or "\r" in code.new:
                code = replace(code, old=code.old.replace("\r\n", "\n"), new=code.new.replace("\r\n", "\n"))
            files.append(File(code))
    return files


def _names_to_search(files: Sequence[File]) -> list[str]:
    """Name the functions of the changed source, those that are changed first."""
    functions = [(file, function) for file in files for function in file.new.functions.values()]
    functions.sort(key=lambda pair: not pair[0].touches(pair[1]))
    names = dict.fromkeys(function.text for _, function in functions if function.text.isidentifier())
    return list(names)[:_MAX_SEARCHED_NAMES]


def _related_tests(work: Work, unchanged: Sequence[str], mentioning: Sequence[str]) -> list[str]:
    """List the files that may hold tests of the change, the likeliest first."""
    languages = {file.language for file in work.files}
    stems = {file.path.rpartition("/")[2].partition(".")[0] for file in work.files}
    mentions = set(mentioning)
    # Rust keeps its tests in any file.
    candidates = [
        path
        for path in unchanged
        if trees.language_of(path) in languages
        and (work.is_test(path) or (path in mentions and path.endswith(".rs")))
    ]
    candidates.sort(key=lambda path: (path not in mentions, not any(stem in path for stem in stems)))
    return candidates[:_MAX_TEST_FILES]


def _read_tests(changed: ChangedFiles, commit: str, paths: Sequence[str]) -> list[File]:
    codes = []
    for path in paths:
        text = changed.text_at(commit, path)
        language = trees.language_of(path)
        if text and language:
            codes.append(
                ChangedCode(path=path, language=language, is_test=changed.is_test(path), old=text, new=text)
            )
    return _within_limits(codes, 2 * _MAX_TEST_CHARS)
