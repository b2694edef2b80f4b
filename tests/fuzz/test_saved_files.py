"""Each kind of file that people write, as their editors save it."""

import re

import pytest

from harness_protocol.errors import HarnessError
from harnessd.config.project import load_config
from harnessd.config.settings import SettingsFile
from harnessd.documents import disk
from harnessd.documents.document_io import reporting_malformed
from harnessd.documents.text import changes, items
from harnessd.documents.text.structure import Document
from harnessd.quality import manifests
from harnessd.registry.definitions import read_agent, read_skill
from harnessd.workflow import loader

WORDS = "Looks twice"


def agent(path):
    found = read_agent(path)
    return found.fields.description, found.fields.triggers, found.fields.tools, found.instructions


def skill(path):
    found = read_skill(path.parent)
    return found.description, found.name, found.version, found.instructions


def session(path):
    with reporting_malformed(path):
        found = Document(disk.decoded(path, disk.read(path)))
        prompts = changes.since(changes.first_baseline(found), found).prompts
        return found.fields, [item.text for item in items.of(found)], [prompt.text for prompt in prompts]


FILES = {
    "harness.toml": (
        load_config,
        f'mode = "yolo"\n[checks.tests]\nrun = "{WORDS}"\n[policy]\ndeny = ["git:push --force"]\n',
    ),
    "config.toml": (
        lambda path: SettingsFile(path).at_start,
        f'log_level = "debug"\n[embedding]\nquery_prefix = "{WORDS}"\n',
    ),
    "flow.toml": (
        loader.load,
        f'[phases.work]\nkind = "agent"\nprompt = "{WORDS}"\n[phases.proof]\nkind = "checks"\nneeds = ["work"]\n',
    ),
    "eval.toml": (
        manifests.load,
        f'version = 1\nagent = "claude"\n[tasks.a]\nprompt = "{WORDS}"\n[criteria.b]\nrun = "true"\n',
    ),
    "careful.md": (
        agent,
        f"---\ndescription: {WORDS}\ntriggers: one, two\ntools: [read, edit]\n---\nGo slowly.\n",
    ),
    "SKILL.md": (
        skill,
        f"---\nname: careful\ndescription: {WORDS}\nmetadata:\n  version: 1.10\n---\nGo slowly.\n",
    ),
    "notes.md": (
        session,
        f"---\nagent: codex\n---\n<!-- agent:backlog -->\n- [ ] {WORDS}\n<!-- /agent:backlog -->\n<!-- agent:exchange -->\n{WORDS}\n<!-- /agent:exchange -->\n",
    ),
}
SAVED = {
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2),
    "blank lines": lambda text: "\n \n" + text.replace("\n", "\n\n"),
    "no last line end": str.rstrip,
    "trailing spaces": lambda text: text.replace("\n", " \n"),
    "letter case": lambda text: re.sub(
        r"(?m)^ *\w+(?= =|:)|^\[\w+|agent:\w+", lambda key: key[0].upper(), text
    ),
}
SCRIPTS = ["Смотрит дважды", "再看一遍。", "ينظر مرتين", "दो बार देखें", "İki kez 👩‍💻", "Re\u0301vise"]


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return FILES[name][0](tmp_path / name)

    return read


@pytest.mark.parametrize("name", FILES)
def test_however_a_file_is_saved_and_in_whatever_script_it_reads_the_same(read, name):
    text = FILES[name][1]
    clean = read(name, text)
    assert {how: read(name, save(text)) for how, save in SAVED.items()} == dict.fromkeys(SAVED, clean)
    assert WORDS in repr(clean)
    for words in SCRIPTS:
        assert repr(read(name, text.replace(WORDS, words))) == repr(clean).replace(repr(WORDS), repr(words))


@pytest.mark.parametrize("name", FILES)
def test_a_file_in_another_encoding_is_refused_as_that(read, name):
    for encoding, words in (
        ("utf-16", WORDS),
        ("utf-16-le", WORDS),
        ("utf-16-be", WORDS),
        ("cp1251", SCRIPTS[0]),
    ):
        with pytest.raises(HarnessError) as refusal:
            read(name, FILES[name][1].replace(WORDS, words).encode(encoding))
        assert name in refusal.value.message and "UTF-8" in refusal.value.message + refusal.value.hint


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("harness.toml", "mode = ", "mode =\xa0", "NO-BREAK SPACE"),
        ("harness.toml", "mode = ", "mode \uff1d ", "FULLWIDTH EQUALS SIGN"),
        ("harness.toml", "checks.tests", "checks.тесты", 'quotes, as in [checks."т"]'),
        ("harness.toml", "mode", "```toml\nmode", "Markdown"),
        ("harness.toml", "push --", "push\xa0--", "NO-BREAK SPACE"),
        ("harness.toml", "push --", "push \u2014", "EM DASH"),
        pytest.param("config.toml", "log_level", f"slots = {'9' * 5000}\nlog_level", "digits", id="digits"),
        ("flow.toml", FILES["flow.toml"][1], "", "[phases.NAME]"),
        ("SKILL.md", "careful", "осторожно", "a to z"),
        ("notes.md", "\n", "\r", "CR alone"),
    ],
    ids=lambda value: value[:16],
)
def test_a_refusal_names_a_cause_that_is_hard_to_see(read, name, old, new, cause):
    with pytest.raises(HarnessError) as refusal:
        read(name, FILES[name][1].replace(old, new))
    assert cause in f"{refusal.value.message} {refusal.value.hint}"


def test_names_and_lists_may_be_in_other_scripts(read):
    names = ["тесты", "测试", "परीक्षण", "ทดสอบที่"]
    assert (
        list(read("harness.toml", "".join(f'[checks."{name}"]\nrun = "true"\n' for name in names)).checks)
        == names
    )
    text = FILES["careful.md"][1].replace("one, two", "迁移\uff0c模式\u3001Ищи")
    assert read("careful.md", text)[1] == ["迁移", "模式", "ищи"]
