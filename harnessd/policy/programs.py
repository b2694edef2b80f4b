"""What is known of particular programs, from their words alone."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from harnessd.policy.acts import Risk

Words = Sequence[str]


class ProgramEffects(NamedTuple):
    """`reads` and `edits` are paths. `mentions` may be paths, which a program that is not harmless may edit.

    Of `trees`, whatever exists is edited, with all that is under it.
    """

    risk: Risk
    action: str = "shell"
    reads: Words = ()
    edits: Words = ()
    mentions: Words = ()
    hosts: Words = ()
    words_to_name: int = 1
    trees: Words = ()
    remark: str = ""


def _table(names: str) -> frozenset[str]:
    return frozenset(names.split())


WITHOUT_FILES = _table(
    "echo printf true false : pwd test exit sleep seq tr basename dirname whoami id uname nproc"
)
# Each with the options by which it would write, run something, or read files that it is not given.
_READERS = {
    **dict.fromkeys(
        _table("cat head tail ls stat df nl tac rev fold cut paste comm cmp od strings column"), ""
    ),
    **dict.fromkeys(_table("realpath readlink which type"), ""),
    **dict.fromkeys(_table("md5sum sha1sum sha256sum shasum"), "-c --check"),
    "wc": "--files0-from",
    "du": "--files0-from",
    "diff": "-l --paginate",
    "file": "-C -f --compile --files-from",
    "tree": "-o -R -l",
    "sort": "-o -T --output --compress-program --files0-from --temporary-directory",
    "uniq": "",
}
_SEARCHERS = {
    **dict.fromkeys(_table("grep egrep fgrep"), "-R --dereference-recursive"),
    "rg": "-L -z --pre --hostname-bin --search-zip --follow",
    "jq": "",
}
_EDITORS = _table("mkdir rmdir touch tee mv rm")
# Folders that tools make again.
_REMADE = _table("__pycache__ .pytest_cache .mypy_cache .ruff_cache build dist")
_VERSIONED = _table("python python3 node npm pnpm uv go cargo rustc ruff pytest make")
_ADDRESS = r"(?:\d+|\$|/[^/\\\n]*/)"
_RANGE = rf"{_ADDRESS}(?:,\+?{_ADDRESS})?"
_PLAIN_SED = re.compile(
    rf"(?:\s*(?:{_RANGE})?(?:[pdq=]|s([/|#])(?:(?:\\.|(?!\1)[^\\\n\[])*\1){{2}}[gpI\d]*)\s*(?:;|\Z))+"
)
_FIND_EFFECTS = re.compile(r"-(?:exec|execdir|ok|okdir|fprint.*|fls|files0-from|follow|L)")

_PRIVILEGED = _table(
    "sudo su doas pkexec chown chgrp chroot nsenter mount umount systemctl systemd-run service launchctl apt apt-get "
    "dpkg dnf yum pacman apk snap docker podman docker-compose crontab at useradd usermod passwd iptables nft "
    "sysctl modprobe setcap reboot shutdown"
)
_DESTRUCTIVE = _table("shred dd truncate wipefs fdisk parted mkfs kill pkill killall dropdb rimraf")
_PUBLISHERS = _table(
    "gh glab twine kubectl helm terraform tofu pulumi aws gcloud az vercel netlify fly flyctl heroku"
)
_LOOKING = _table(
    "view list status diff checks search get describe plan validate fmt check lint template version"
)
_PACKAGERS = _table(
    "pip pip3 pipx uv poetry pdm hatch flit npm pnpm yarn bun cargo go gem bundle composer brew conda mvn gradle"
)
_TASK_RUNNERS = _PACKAGERS | _table("make just task rake gradlew")
_RELEASING = re.compile(r"(?:un)?publish.*|deploy.*|release.*|upload|push|yank")
_FETCHING = _table("install i ci add sync update upgrade get download fetch lock dlx")
_REMOVING = _table("uninstall remove rm link unlink")
_CLIENTS = _table("curl wget http https nc ncat telnet ping dig nslookup ftp")
_REMOTE_SHELLS = _table("ssh scp sftp rsync")
_UPLOADS = (
    "-d -F -T -X --data --data-raw --data-binary --data-urlencode --json --form --upload-file --request"
)
_WGET_UPLOADS = "--post-data --post-file --method --body-data --body-file"
_LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")


def has_option(arguments: Words, options: str) -> bool:
    """A short option may be in a cluster, and a long one cut short."""
    letters = {option[1] for option in options.split() if len(option) == 2}
    for word in arguments:
        name = word.partition("=")[0]
        if re.match(r"--\w", word) and any(option.startswith(name) for option in options.split()):
            return True
        if re.match(r"-\w", word) and letters & set(word):
            return True
    return False


def operands(arguments: Words) -> list[str]:
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return [*(word for word in arguments[:end] if not word.startswith("-")), *arguments[end + 1 :]]


def option_values(arguments: Words) -> list[str]:
    """What may be a path in `--file=x` or `-fx`."""
    found = (
        re.fullmatch(r"--[^=]+=(.+)|-[a-zA-Z]+?([/.~].+)|-[a-zA-Z]*?[ft](.+)", word) for word in arguments
    )
    return [next(filter(None, value.groups())) for value in found if value]


def host_of(address: str) -> str:
    try:
        return (urlsplit(address if "://" in address else f"//{address}").hostname or "").rstrip(".")
    except ValueError:
        return ""


def find_effects(name: str, arguments: Words) -> ProgramEffects:
    return _of_file_tool(name, arguments) or _of_other(name, arguments)


def _of_file_tool(name: str, arguments: Words) -> ProgramEffects | None:
    given, values = operands(arguments), option_values(arguments)
    if name in WITHOUT_FILES:
        # `-v` names a variable, whose subscript bash would evaluate.
        is_evaluating = name in ("printf", "test") and any(word.startswith("-v") for word in arguments)
        return ProgramEffects(Risk.UNCLEAR if is_evaluating else Risk.NONE)
    if name == "set" and all(re.fullmatch(r"[-+][euxo]+|pipefail", word) for word in arguments) and arguments:
        return ProgramEffects(Risk.NONE)
    if name == "date" and all(word.startswith("+") or word == "-u" for word in arguments):
        return ProgramEffects(Risk.NONE)
    if name in _READERS and not has_option(arguments, _READERS[name]) and (name != "uniq" or len(given) < 2):
        is_delimited = name in ("cut", "sort", "paste", "column")
        return ProgramEffects(
            Risk.NONE, reads=[w for w in given if w != "/" or not is_delimited], mentions=values
        )
    if name in _SEARCHERS and not has_option(arguments, _SEARCHERS[name]):
        if name == "jq" and any(re.search(r"\benv\b|\$ENV", word) for word in given):
            return None
        # Without one of these options, the first operand is the pattern.
        is_first_a_file = name == "jq" or has_option(arguments, "-e -f --regexp --file --files")
        return ProgramEffects(Risk.NONE, reads=given[1:], mentions=[*given[:is_first_a_file], *values])
    if name == "find" and not any(map(_FIND_EFFECTS.fullmatch, arguments)):
        return ProgramEffects(Risk.DESTRUCTIVE if "-delete" in arguments else Risk.NONE, mentions=given)
    if name == "sed" and given and _PLAIN_SED.fullmatch(given[0]):
        options = {word for word in arguments if word.startswith("-")}
        if options <= {"-n", "-E", "-r", "-i"}:
            return ProgramEffects(Risk.NONE, reads=given[1:], edits=given[1:] if "-i" in options else ())
    if name == "rm" and has_option(arguments, "-r -R --recursive"):
        is_litter = given and all(path.rstrip("/").rpartition("/")[2] in _REMADE for path in given)
        return ProgramEffects(
            Risk.NONE if is_litter else Risk.DESTRUCTIVE, edits=given, trees=[] if is_litter else given
        )
    if name in _VERSIONED and list(arguments) == ["--version"]:
        return ProgramEffects(Risk.NONE)
    if name in ("cp", "mv", "ln") and len(given) > 1 and not has_option(arguments, "-t --target-directory"):
        *sources, target = given
        landed = [target, *(f"{target}/{source.rstrip('/').rpartition('/')[2]}" for source in sources)]
        risk = Risk.ORDINARY if name == "ln" or has_option(arguments, "-L -s -l --dereference") else Risk.NONE
        return ProgramEffects(
            risk,
            reads=sources,
            edits=landed + sources * (name != "cp"),
            mentions=values,
            trees=landed[1:] + sources * (name == "mv"),
        )
    if name in _EDITORS or name == "cp":
        return ProgramEffects(Risk.NONE, edits=[*given, *values])
    if name == "chmod" and given and re.fullmatch(r"[ugoa]*[-+=][rwxX]+|[0-7]{3}", given[0]):
        return ProgramEffects(Risk.NONE, edits=given[1:], mentions=values)
    return None


def _of_other(name: str, arguments: Words) -> ProgramEffects:
    given = operands(arguments)
    # As in `dd of=/dev/sda`, `make DESTDIR=/usr` and `curl -d @/etc/passwd`.
    mentions = [*given, *option_values(arguments), *(re.sub(r"^(?:\w+=)?@?", "", word) for word in given)]
    hosts = [host_of(word) for word in [*given, *option_values(arguments)] if re.match(r"[\w+]+://", word)]
    conduct = ProgramEffects(Risk.ORDINARY, "network" if hosts else "shell", mentions=mentions, hosts=hosts)
    if re.fullmatch(r"python[\d.]*", name) and arguments[:1] == ["-m"] and len(arguments) > 1:
        inner = _of_other(arguments[1], arguments[2:])
        return inner._replace(words_to_name=inner.words_to_name + 2)
    if name in ("sed", "perl") and has_option(arguments, "-i --in-place"):
        return conduct._replace(trees=given)
    if name in _PRIVILEGED:
        return conduct._replace(risk=Risk.PRIVILEGED, mentions=())
    if name.partition(".")[0] in _DESTRUCTIVE or (name == "find" and "-delete" in arguments):
        return conduct._replace(risk=Risk.DESTRUCTIVE)
    if name == "hctl":
        return _of_hctl(given, conduct)
    if name in _PUBLISHERS:
        is_looking = _LOOKING & set(given[: 2 if name in ("gh", "glab") else 1])
        return conduct._replace(action="network", risk=Risk.ORDINARY if is_looking else Risk.PUBLISHING)
    if name in _REMOTE_SHELLS and (name != "rsync" or any(":" in word for word in given)):
        named = [host_of(word.partition(":")[0]) for word in given if ":" in word or name in ("ssh", "sftp")]
        return conduct._replace(action="network", risk=Risk.PUBLISHING, hosts=hosts or named)
    if name in _CLIENTS:
        # An address needs no scheme, so any operand that could be one counts.
        hosts += [host_of(word) for word in given if re.match(r"localhost\b|[\w-]+\.[\w.-]+(?:[:/]|$)", word)]
        plain = re.sub(r"(?:-X|--request)[\0=]?(?:GET|HEAD)(?=\0|$)", "", "\0".join(arguments)).split("\0")
        is_upload = has_option(plain, _WGET_UPLOADS if name == "wget" else _UPLOADS * (name == "curl"))
        is_sent_away = is_upload and not (hosts and all(host in _LOCAL_HOSTS for host in hosts))
        risk = Risk.PUBLISHING if is_sent_away else Risk.ORDINARY
        return conduct._replace(action="network", risk=risk, hosts=hosts)
    return _of_task_runner(name, arguments, conduct) if name in _TASK_RUNNERS else conduct


def _of_task_runner(name: str, arguments: Words, conduct: ProgramEffects) -> ProgramEffects:
    given = operands(arguments)
    if name in _PACKAGERS and (
        verb := next((word for word in given[:2] if word in _FETCHING | _REMOVING), None)
    ):
        is_global = (
            bool({"-g", "--global", "--user", "--system", "--break-system-packages"} & set(arguments))
            or name in ("pipx", "brew", "conda", "gem")
            or given[0] in ("tool", "global", "python")
            or (name in ("cargo", "go") and verb == "install")
        )
        risk = Risk.OUTSIDE if is_global else Risk.ORDINARY
        return conduct._replace(action="network", risk=risk, words_to_name=arguments.index(verb) + 2)
    if name in _PACKAGERS and given[:1] == ["test"]:
        return conduct
    if verb := next(filter(_RELEASING.fullmatch, given[: 3 if name in _PACKAGERS else None]), None):
        return conduct._replace(risk=Risk.PUBLISHING, words_to_name=arguments.index(verb) + 2)
    return conduct


def _of_hctl(given: Words, conduct: ProgramEffects) -> ProgramEffects:
    match given:
        case (
            ["search" | "context", *_]
            | ["memory", "get" | "ls" | "history", *_]
            | ["thread", "ls" | "show", *_]
        ):
            return ProgramEffects(Risk.NONE, "memory")
        case ["memory" | "thread", "forget", *_]:
            return ProgramEffects(Risk.DESTRUCTIVE, "memory", words_to_name=3)
        case ["memory" | "thread" | "source", *_]:
            return conduct._replace(action="memory", hosts=())
    return conduct
