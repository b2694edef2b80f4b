"""Reads the labelled conversations in `tuning/` and `held_out/`. All are model-written and model-labelled.

A file is a project. Each key but `language` is a kind of case, and holds cases with a blank line between them:

    12 U: we cache product pages [-in Varnish-]      the user, on day 12, on main
    A: Done.                                         the assistant, in the same conversation
    30@perf T: curl -I localhost => HTTP/1.1 200     a command and its output, on the branch perf
    U: [+Varnish is gone+], use the CDN
    M: Prices are in cents                           a saved memory
    ? cache the new category page                    a prompt, asked today, on main

`[+a needle+]` is text that the case's prompts should get, and `[-a needle-]` is text that they should not.
The lines of one day and branch, from all cases, make one conversation. A `\\n` in a text is a line break.
"""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

PARTS = ("tuning", "held_out")
KINDS = (
    "reversals",
    "standing",
    "corrections",
    "non_rules",
    "everyday",
    "evidence",
    "tools",
    "related",
    "unrelated",
    "background",
)
TODAY = 125
_LINE = re.compile(r"(?:(?P<day>\d+)(?:@(?P<branch>\S+))? )?(?P<role>[UATM]): (?P<text>.+)")
_WANTED = re.compile(r"\[\+(.+?)\+\]")
_UNWANTED = re.compile(r"\[-(.+?)-\]")
_ROLES = {"U": "user", "A": "assistant", "T": "tool", "M": "memory"}


@dataclass(frozen=True)
class Line:
    """One message, command or memory, without its labels."""

    day: int
    branch: str
    role: str
    text: str


@dataclass
class Case:
    """Some things that were said, the prompts that bear on them, and the needles by which those are scored."""

    kind: str
    lines: list[Line] = field(default_factory=list)
    prompts: list[str] = field(default_factory=list)
    wanted: list[str] = field(default_factory=list)
    unwanted: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Project:
    """The cases that share one memory."""

    name: str
    language: str
    cases: list[Case]

    def conversations(self) -> dict[tuple[int, str], list[Line]]:
        """Group the messages by day and branch, oldest first."""
        grouped: dict[tuple[int, str], list[Line]] = {}
        for case in self.cases:
            for line in case.lines:
                if line.role != "memory":
                    grouped.setdefault((line.day, line.branch), []).append(line)
        return dict(sorted(grouped.items()))

    def memories(self) -> list[str]:
        return [line.text for case in self.cases for line in case.lines if line.role == "memory"]


def load(part: str) -> list[Project]:
    """Read the projects of `tuning` or `held_out`."""
    projects = []
    for path in sorted((Path(__file__).parent / part).glob("*.toml")):
        table = tomllib.loads(path.read_text(encoding="utf-8"))
        language = table.pop("language")
        cases = [
            _parse_case(kind, block) for kind, text in table.items() for block in text.strip().split("\n\n")
        ]
        projects.append(Project(path.stem, language, cases))
    return projects


def _parse_case(kind: str, block: str) -> Case:
    if kind not in KINDS:
        raise ValueError(f"{kind} is none of: {', '.join(KINDS)}")
    case = Case(kind)
    day, branch = 0, "main"
    for written in block.splitlines():
        if written.startswith("? "):
            case.prompts.append(written[2:])
            continue
        match = _LINE.fullmatch(written)
        if match is None:
            raise ValueError(f"This is neither a message nor a prompt: {written}")
        if match["day"]:
            day, branch = int(match["day"]), match["branch"] or "main"
        case.wanted += _WANTED.findall(match["text"])
        case.unwanted += _UNWANTED.findall(match["text"])
        text = _UNWANTED.sub(r"\1", _WANTED.sub(r"\1", match["text"])).replace("\\n", "\n")
        case.lines.append(Line(day, branch, _ROLES[match["role"]], text))
    return case
