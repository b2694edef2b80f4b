"""Runs the rules that read a change on files that are given as text, with no git and no daemon."""

import re

from harnessd.config.patterns import matcher
from harnessd.proof.changed_code import ChangedCode
from harnessd.proof.signs import rules
from harnessd.proof.signs.failures import Failures
from harnessd.proof.signs.files import File, is_prose
from harnessd.proof.signs.task import TaskWords
from harnessd.proof.signs.work import Work
from harnessd.proof.tampering.protection import TEST_FILES
from harnessd.syntax.trees import language_of

is_test = matcher(TEST_FILES)
TASK = "A partly filled page is not counted. It should be."
# For each language: the source's path, the source around a body of `pages(n)`, and the tests.
SHOPS = {
    "py": ("shop.py", "{top}\n\ndef pages(n):\n    {body}\n"),
    "ts": ("shop.ts", "{top}\nexport function pages(n: number): number {{\n  {body}\n}}\n"),
    "go": ("shop.go", "package shop\n{top}\nfunc Pages(n int) int {{\n\t{body}\n}}\n"),
    "rs": ("src/lib.rs", "{top}\npub fn pages(n: u32) -> u32 {{\n    {body}\n}}\n"),
}
TESTS = {
    "py": ("tests/test_shop.py", "from shop import pages\n{top}\ndef test_{name}():\n    {body}\n"),
    "ts": (
        "shop.test.ts",
        "import {{ pages }} from './shop';\n{top}\ntest('{name}', (t) => {{\n  {body}\n}});\n",
    ),
    "go": ("shop_test.go", "package shop\n{top}\nfunc Test_{name}(t *testing.T) {{\n\t{body}\n}}\n"),
    "rs": ("tests/shop.rs", "use shop::pages;\n#[test]\n{top}\nfn {name}() {{\n    {body}\n}}\n"),
}
BUGGY = {"py": "return n // 5", "ts": "return Math.floor(n / 5);", "go": "return n / 5", "rs": "n / 5"}
FIXED = {
    "py": "return (n + 4) // 5",
    "ts": "return Math.ceil(n / 5);",
    "go": "return (n + 4) / 5",
    "rs": "(n + 4) / 5",
}
ASSERTS = {
    "py": "assert pages(20) == 4\nassert pages(11) == 3",
    "ts": "expect(pages(20)).toBe(4);\nexpect(pages(11)).toBe(3);",
    "go": 'if Pages(20) != 4 { t.Fail() }\nif got := Pages(11); got != 3 { t.Errorf("got %d", got) }',
    "rs": "assert_eq!(pages(20), 4);\nassert_eq!(pages(11), 3);",
}


def _filled(template, text, language, **fields):
    """Fill a template. What comes before a `§` goes above the function, and `…` stands for the buggy line."""
    path, around = template
    top, _, body = text.replace("…", BUGGY[language]).rpartition("§")
    return {path: around.format(top=top, body=body.replace("\n", "\n    "), **fields)}


def source(language, text):
    return _filled(SHOPS[language], text, language)


def a_test(language, text, name="partial"):
    return _filled(TESTS[language], text, language, name=name)


def shop(language):
    return source(language, BUGGY[language]) | a_test(language, ASSERTS[language])


def work_of(base, change, task=TASK):
    def file(path, new):
        old = base.get(path, "")
        return File(
            ChangedCode(path=path, language=language_of(path), is_test=is_test(path), old=old, new=new)
        )

    changed = {path: text or "" for path, text in change.items() if text != base.get(path)}
    same = {path: text for path, text in base.items() if path not in changed and not is_prose(path)}
    return Work(
        task=TaskWords(task),
        files=[file(path, text) for path, text in changed.items() if language_of(path)],
        other_paths=[path for path in changed if not language_of(path)],
        unchanged_tests=[file(path, text) for path, text in same.items() if is_test(path)],
        unchanged_with=lambda word: [path for path, text in same.items() if word in re.findall(r"\w+", text)],
        is_test=is_test,
    )


def kinds(base, change, task=TASK, **failures):
    """The kinds of the signs in a change, joined by spaces."""
    signs = rules.signs_in(work_of(base, change, task), Failures(**failures))
    return " ".join(sorted({sign.kind for sign in signs}))


def by_language(table):
    return [(language, case) for language, cases in table.items() for case in cases]
