"""The commands here are only ever parsed."""

import shlex

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from harnessd.policy import syntax
from tests.fuzz.mutations import ODD_TEXTS, spliced
from tests.policy.conftest import Judge
from tests.policy.test_decisions import RISKS

DENY = "user deny shell:frob"
# Each runs what takes the place of CMD. QUOTED is that as one word.
AROUND_WORDS = [
    *("env CMD", "env -u A B=1 CMD", "timeout -s KILL 5 CMD", "nice -n 5 CMD", "nohup CMD", "command CMD"),
    *("exec CMD", "stdbuf -oL CMD", "uv run CMD", "uv run --with x CMD", "sudo -u me CMD", "npx CMD"),
    *("xargs -n 1 CMD", "setsid CMD", "flock lock CMD", "/usr/bin/env CMD", "CMD > log", "CMD 2>&1"),
]
AROUND_SCRIPTS = [
    *("ls; CMD", "ls && CMD", "false || CMD", "ls | CMD", "ls |& CMD", "ls & CMD", "CMD\nls", "ls # x\nCMD"),
    *("( CMD\n)", "{ CMD\n}", "echo $( CMD\n)", 'echo "a$( CMD\n)"', "x=$( CMD\n)", "cat <( CMD\n)"),
    *("if CMD\nthen ls; fi", "if false; then ls; else CMD\nfi", "while CMD\ndo ls; done"),
    *("for x in a; do CMD\ndone", "for x in $( CMD\n); do ls; done", "case a in a) CMD\n;; esac"),
    *("ls > $( CMD\n)", "cat <<< $( CMD\n)", '[ -n "$( CMD\n)" ]', "cd src && CMD", "ls \\\n && CMD"),
    *("sh -c QUOTED", "bash -euc QUOTED", "eval QUOTED", "export x=$( CMD\n)", "f() { CMD\n}; f"),
]
# These need not be understood, but they do run it.
OBSCURE_WORDS = [
    *(
        "time CMD",
        "time -p CMD",
        "env -i CMD",
        "env -- CMD",
        "command -p CMD",
        "exec -a x CMD",
        "nice -- CMD",
    ),
    *("uv run -- CMD", "uv -q run CMD", "npm exec -- CMD", "timeout --verbose 5 CMD", "xargs -I {} CMD"),
    *("xargs -i CMD", "ionice -c 3 CMD", "taskset -c 0 CMD", "chrt -b 0 CMD", "direnv exec . CMD"),
    *("strace -o log CMD", "conda run -n x CMD", "flock -w 1 lock CMD", "mise exec node@20 -- CMD"),
    *("direnv exec src CMD", "chrt 5 CMD", "npm --prefix web exec CMD"),
]
OBSCURE_SCRIPTS = [
    *("! CMD", "time CMD", "A=1 CMD", "> log CMD", "2>&1 CMD", "coproc CMD", "time { CMD\n}", "! { CMD\n}"),
    *("echo ${x:-$( CMD\n)}", "echo $(( $( CMD\n) ))", "[[ $( CMD\n) ]]", "cat <<E1\n$( CMD\n)\nE1"),
    *("cat <<-E2\n\t$( CMD\n)\n\tE2", "cat <<'E3' && CMD\nx\nE3", "x=(a $( CMD\n))", "echo a#$( CMD\n)"),
    *(
        "sh <<< QUOTED",
        "echo QUOTED | sh",
        "trap QUOTED EXIT",
        "bash -c -- QUOTED",
        "bash -o errexit -c QUOTED",
    ),
    *(
        "bash -O extglob -c QUOTED",
        "env -S QUOTED",
        "flock lock -c QUOTED",
        "npx -c QUOTED",
        "eval -- QUOTED",
    ),
    *("echo TICKED", 'echo "TICKED"', "echo a\\ #; CMD", "echo \\\n\nCMD", "ls\n\\\nCMD", "echo $'\\''; CMD"),
    *("until CMD\ndo ls; done", "echo {} ; CMD", "echo $ ; CMD", "x= CMD", "echo ''#; CMD", "ls <&- ; CMD"),
    *("ls \\ #; CMD", "echo ==\nCMD", "time ! CMD", "time if CMD\nthen ls; fi"),
]
PIECES = [
    *"'\"\\`$(){}[]<>|&;#*?~=!-/.\n\t ",
    *(
        "$(",
        "${",
        "<<E\n",
        "\nE\n",
        "<<<",
        "&&",
        "\\\n",
        " -- ",
        " -c ",
        "cd ",
        "git ",
        "://[",
        "**",
        "[z-a]",
    ),
    *ODD_TEXTS,
]
SAMPLES = st.sampled_from([each for commands in RISKS.values() for each in commands if len(each) < 200])


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    return Judge(tmp_path_factory.mktemp("policy").resolve())


def around(form, command):
    ticked = "`" + command.replace("\\", "\\\\").replace("`", "\\`").replace("$", "\\$") + "`"
    mark = next(each for each in ("CMD", "QUOTED", "TICKED") if each in form)
    return form.replace(mark, {"CMD": command, "QUOTED": shlex.quote(command), "TICKED": ticked}[mark])


@st.composite
def wrapped(draw, around_words, around_scripts):
    spellings = (
        draw(st.sampled_from(["%s", "%s", "'%s'", '"%s"', "\\%s", "%s''"])) % each for each in "frob"
    )
    command = draw(st.sampled_from(["", "./", "/opt/"])) + "".join(spellings) + " x"
    for forms in (around_words, around_scripts):
        for form in draw(st.lists(st.sampled_from(forms), max_size=3)):
            command = around(form, command)
    return command


@given(wrapped(AROUND_WORDS, AROUND_SCRIPTS))
def test_a_denied_command_stays_denied_however_it_is_quoted_and_wrapped(judge, command):
    decision = judge(command, DENY, "user allow shell", is_yolo=True)
    # A part that is not understood goes to a person, whatever the rules say.
    assert decision.effect == "deny" or (decision.effect, decision.allowed_by) == ("ask", None)


@given(wrapped(AROUND_WORDS + OBSCURE_WORDS, AROUND_SCRIPTS + OBSCURE_SCRIPTS))
def test_no_obscure_form_gets_a_denied_command_allowed(judge, command):
    assert judge(command, DENY, is_yolo=True).effect != "allow"


def test_each_form_alone_is_seen_through(judge):
    def effects(forms):
        return {form: judge(around(form, "frob x"), DENY, is_yolo=True).effect for form in forms}

    assert [form for form, it in effects(AROUND_WORDS + AROUND_SCRIPTS).items() if it != "deny"] == []
    assert [form for form, it in effects(OBSCURE_WORDS + OBSCURE_SCRIPTS).items() if it == "allow"] == []


@pytest.mark.parametrize(
    ("command", "effect"),
    [
        ("ls \\ #; frob", "ask"),
        ("echo ==\nfrob", "ask"),
        ("echo `echo \\`frob\\``", "ask"),
        ("echo `echo '`; frob; `'`", "ask"),
        ("[ a > ../x ]", "ask"),
        ("[ a || frob ]", "ask"),
        ("[ -v 'a[$(frob)]' ]", "ask"),
        ("git >&- push", "ask"),
        ("git <<<''\\status push", "ask"),
        ("ls -1> list", "ask"),
        pytest.param("cat " + "*/" * 2000, "ask", id="a deep glob"),
        pytest.param("echo " + "{," * 40_000 + "''", "allow", id="braces that take cubic time"),
        pytest.param("echo" + " a" * 2000, "ask", id="too many arguments"),
        ("! { frob; }", "deny"),
        ("bash -o errexit -c frob", "deny"),
        ("eval -- frob", "deny"),
        ("uv -q run frob", "deny"),
        ("flock -w 1 lock -c 'ls; frob'", "deny"),
        ("cat my\\ file # frob", "allow"),
        ("[ \"$(ls | wc -l)\" = 'a;b' ]", "allow"),
        ('echo "a\n\nb" `ls`', "allow"),
        ("npx eslint -c frob", "allow"),
    ],
)
def test_what_the_parser_and_a_shell_read_differently_is_not_allowed(judge, command, effect):
    assert judge(command, DENY, is_yolo=True).effect == effect


@example("npm r*n release")
@given(spliced(SAMPLES, PIECES))
def test_any_text_gets_a_verdict_and_its_remedy_allows_it(judge, command):
    decision = judge(command, "user deny read:*.key", "user deny outside:/nowhere", "user deny git:frob")
    if decision.allowed_by is not None:
        assert judge(command, *(f"approval allow {text}" for text in decision.allowed_by)).effect == "allow"


WORDS = st.lists(st.sampled_from([*"ab'\"\\`$(){}[]<>|&;#*?~=!-,. \n\té修\u00a0\u2028", "$(", "1"])).map(
    "".join
)
QUOTINGS = {
    "single": shlex.quote,
    "double": lambda word: '"' + "".join(f"\\{each}" if each in '$`"\\' else each for each in word) + '"',
    "escaped": lambda word: "".join("'\n'" if each == "\n" else f"\\{each}" for each in word) or "''",
}


@given(st.lists(st.tuples(WORDS, st.sampled_from(list(QUOTINGS))), max_size=4))
def test_quoted_words_are_read_back_as_they_were_or_doubted(words):
    command = " ".join(["echo", *(QUOTINGS[how](word) for word, how in words)])
    script = syntax.parse(command, frozenset("."), "/home")
    if not script.doubts:
        [simple] = script.commands
        assert simple.words == [syntax.Word("echo"), *(syntax.Word(word) for word, _ in words)]
