"""Says what a program would do, from its name and arguments alone.

Common file tools such as `cat`, `grep` and `mv` are known well enough to be harmless, unless an option makes
them run or write something else. Other programs are ordinary, unless a table here marks them as serious.
git has a module of its own, and wrappers.py has the programs that run other commands.
"""

import re
from typing import NamedTuple

from harnessd.policy.acts import Risk
from harnessd.policy.arguments import Words, find_operands, find_option_values, has_option, host_of


class ProgramEffects(NamedTuple):
    """What one command would do. Its paths are as written, and analysis.py resolves them."""

    risk: Risk
    action: str = "shell"
    reads: Words = ()
    edits: Words = ()
    # Words that may be paths. A program that is not harmless may edit them.
    mentions: Words = ()
    hosts: Words = ()
    # As in `Act`.
    words_to_name: int = 1
    # Paths that are edited, with all that is under them, if they exist.
    trees: Words = ()
    remark: str = ""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Harmless programs that take no file as an argument.
WITHOUT_FILES = _names(
    "echo printf true false : pwd test exit sleep seq tr basename dirname whoami id uname nproc"
)
# Programs that read their operands, each with the options by which it would write,
# run something, or read files that it is not given.
_READERS = {
    **dict.fromkeys(
        _names("cat head tail ls stat df nl tac rev fold cut paste comm cmp od strings column"), ""
    ),
    **dict.fromkeys(_names("realpath readlink which type"), ""),
    **dict.fromkeys(_names("md5sum sha1sum sha256sum shasum"), "-c --check"),
    "wc": "--files0-from",
    "du": "--files0-from",
    "diff": "-l --paginate",
    "file": "-C -f --compile --files-from",
    "tree": "-o -R -l",
    "sort": "-o -T --output --compress-program --files0-from --temporary-directory",
    "uniq": "",
}
# The same for programs whose first operand is a pattern.
_SEARCHERS = {
    **dict.fromkeys(_names("grep egrep fgrep"), "-R --dereference-recursive"),
    "rg": "-L -z --pre --hostname-bin --search-zip --follow",
    "jq": "",
}
_EDITORS = _names("mkdir rmdir touch tee mv rm")
# Folders that tools make again, so that removing them loses nothing.
_REBUILT_FOLDERS = _names("__pycache__ .pytest_cache .mypy_cache .ruff_cache build dist")
# Programs for which `--version` is known to do nothing else.
_VERSIONED = _names("python python3 node npm pnpm uv go cargo rustc ruff pytest make")
_LISTS_PACKAGES = re.compile(
    r"(?:pip3? (?:list|freeze|show)|npm (?:ls|list)|dpkg -l|go version)(?: \w[\w.-]*)*"
)
_ADDRESS = r"(?:\d+|\$|/[^/\\\n]*/)"
_RANGE = rf"{_ADDRESS}(?:,\+?{_ADDRESS})?"
# A sed script that only prints, deletes and substitutes. Other commands can write files or run programs.
_PLAIN_SED = re.compile(
    rf"(?:\s*(?:{_RANGE})?(?:[pdq=]|s([/|#])(?:(?:\\.|(?!\1)[^\\\n\[])*\1){{2}}[gpI\d]*)\s*(?:;|\Z))+"
)
_FIND_EFFECTS = re.compile(r"-(?:exec|execdir|ok|okdir|fprint.*|fls|files0-from|follow|L)")

_PRIVILEGED = _names(
    "sudo su doas pkexec chown chgrp chroot nsenter mount umount systemctl systemd-run service launchctl apt apt-get "
    "dpkg dnf yum pacman apk snap docker podman docker-compose crontab at useradd usermod passwd iptables nft "
    "sysctl modprobe setcap reboot shutdown"
)
_DESTRUCTIVE = _names("shred dd truncate wipefs fdisk parted mkfs kill pkill killall dropdb rimraf")
# Programs that act on a remote service, unless their verb is one of `_READ_ONLY_VERBS`.
_PUBLISHERS = _names(
    "gh glab twine kubectl helm terraform tofu pulumi aws gcloud az vercel netlify fly flyctl heroku"
)
_READ_ONLY_VERBS = _names(
    "view list status diff checks search get describe plan validate fmt check lint template version"
)
_PACKAGE_MANAGERS = _names(
    "pip pip3 pipx uv poetry pdm hatch flit npm pnpm yarn bun cargo go gem bundle composer brew conda mvn gradle"
)
_TASK_RUNNERS = _PACKAGE_MANAGERS | _names("make just task rake gradlew")
_RELEASE_VERB = re.compile(r"(?:un)?publish.*|deploy.*|release.*|upload|push|yank")
_FETCH_VERBS = _names("install i ci add sync update upgrade get download fetch lock dlx")
_REMOVE_VERBS = _names("uninstall remove rm link unlink")
_NETWORK_CLIENTS = _names("curl wget http https nc ncat telnet ping dig nslookup ftp")
_REMOTE_SHELLS = _names("ssh scp sftp rsync")
_CURL_UPLOADS = (
    "-d -F -T -X --data --data-raw --data-binary --data-urlencode --json --form --upload-file --request"
)
_WGET_UPLOADS = "--post-data --post-file --method --body-data --body-file"
_GLOBAL_INSTALL_OPTIONS = _names("-g --global --user --system --break-system-packages")
_LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")


def find_effects(name: str, arguments: Words) -> ProgramEffects:
    """Say what the program `name` would do with these arguments."""
    return (
        _fileless_effects(name, arguments)
        or _reader_effects(name, arguments)
        or _editor_effects(name, arguments)
        or _other_effects(name, arguments)
    )


def _fileless_effects(name: str, arguments: Words) -> ProgramEffects | None:
    """The effects of a command that touches no file, or None if this is not one."""
    if name in WITHOUT_FILES:
        # `-v` names a variable, whose subscript bash would evaluate.
        if name in ("printf", "test") and any(word.startswith("-v") for word in arguments):
            return ProgramEffects(Risk.UNCLEAR)
        return ProgramEffects(Risk.NONE)
    if name == "set" and arguments and all(re.fullmatch(r"[-+][euxo]+|pipefail", word) for word in arguments):
        return ProgramEffects(Risk.NONE)
    if name == "date" and all(word.startswith("+") or word == "-u" for word in arguments):
        return ProgramEffects(Risk.NONE)
    if name in _VERSIONED and list(arguments) == ["--version"]:
        return ProgramEffects(Risk.NONE)
    if _LISTS_PACKAGES.fullmatch(" ".join([name, *arguments])):
        return ProgramEffects(Risk.NONE)
    return None


def _reader_effects(name: str, arguments: Words) -> ProgramEffects | None:
    """The effects of a known program that reads or searches files, or None if this is not one."""
    operands = find_operands(arguments)
    values = find_option_values(arguments)
    if name == "uniq" and len(operands) > 1:
        # It writes to its second operand.
        return None
    if name in _READERS and not has_option(arguments, _READERS[name]):
        if name in ("cut", "sort", "paste", "column"):
            # As in `cut -d /`, where the slash is a delimiter.
            operands = [word for word in operands if word != "/"]
        return ProgramEffects(Risk.NONE, reads=operands, mentions=values)
    if name in _SEARCHERS and not has_option(arguments, _SEARCHERS[name]):
        if name == "jq" and any(re.search(r"\benv\b|\$ENV", word) for word in operands):
            return None
        # Without one of these options, the first operand is the pattern.
        if name == "jq" or has_option(arguments, "-e -f --regexp --file --files"):
            values = [*operands[:1], *values]
        return ProgramEffects(Risk.NONE, reads=operands[1:], mentions=values)
    if name == "find" and not any(map(_FIND_EFFECTS.fullmatch, arguments)):
        if "-delete" in arguments:
            return ProgramEffects(Risk.DESTRUCTIVE, mentions=operands)
        return ProgramEffects(Risk.NONE, mentions=operands)
    return None


def _editor_effects(name: str, arguments: Words) -> ProgramEffects | None:
    """The effects of a known program that changes files, or None if this is not one."""
    operands = find_operands(arguments)
    values = find_option_values(arguments)
    if name == "sed" and operands and _PLAIN_SED.fullmatch(operands[0]):
        options = {word for word in arguments if word.startswith("-")}
        if options <= {"-n", "-E", "-r"}:
            return ProgramEffects(Risk.NONE, reads=operands[1:])
        if options <= {"-n", "-E", "-r", "-i"}:
            return ProgramEffects(Risk.NONE, reads=operands[1:], edits=operands[1:])
    if name == "rm" and has_option(arguments, "-r -R --recursive"):
        if operands and all(_last_part(path) in _REBUILT_FOLDERS for path in operands):
            return ProgramEffects(Risk.NONE, edits=operands)
        return ProgramEffects(Risk.DESTRUCTIVE, edits=operands, trees=operands)
    if (
        name in ("cp", "mv", "ln")
        and len(operands) > 1
        and not has_option(arguments, "-t --target-directory")
    ):
        return _copy_effects(name, arguments)
    if name in _EDITORS or name == "cp":
        return ProgramEffects(Risk.NONE, edits=[*operands, *values])
    if name == "chmod" and operands and re.fullmatch(r"[ugoa]*[-+=][rwxX]+|[0-7]{3}", operands[0]):
        return ProgramEffects(Risk.NONE, edits=operands[1:], mentions=values)
    return None


def _copy_effects(name: str, arguments: Words) -> ProgramEffects:
    """The effects of `cp`, `mv` or `ln`, whose last operand is the target."""
    *sources, target = find_operands(arguments)
    # Where the sources land if the target is a folder.
    trees = [f"{target}/{_last_part(source)}" for source in sources]
    edits = [target, *trees]
    if name != "cp":
        # A source can be changed through a link to it.
        edits += sources
    if name == "mv":
        trees += sources
    risk = Risk.NONE
    if name == "ln" or has_option(arguments, "-L -s -l --dereference"):
        risk = Risk.ORDINARY
    values = find_option_values(arguments)
    return ProgramEffects(risk, reads=sources, edits=edits, mentions=values, trees=trees)


def _last_part(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def _other_effects(name: str, arguments: Words) -> ProgramEffects:
    """The effects of any program that is not known to be harmless."""
    if re.fullmatch(r"python[\d.]*", name) and arguments[:1] == ["-m"] and len(arguments) > 1:
        module = _other_effects(arguments[1], arguments[2:])
        return module._replace(words_to_name=module.words_to_name + 2)
    operands = find_operands(arguments)
    effects = _unknown_program_effects(arguments)
    if name in ("sed", "perl") and has_option(arguments, "-i --in-place"):
        return effects._replace(trees=operands)
    if name in _PRIVILEGED:
        return effects._replace(risk=Risk.PRIVILEGED, mentions=())
    if name.partition(".")[0] in _DESTRUCTIVE or (name == "find" and "-delete" in arguments):
        return effects._replace(risk=Risk.DESTRUCTIVE)
    if name == "hctl":
        return _hctl_effects(operands, effects)
    if name in (*_PUBLISHERS, *_REMOTE_SHELLS) and list(arguments) in (["--version"], ["-V"], ["--help"]):
        return effects
    if name in _PUBLISHERS:
        return _publisher_effects(name, operands, effects)
    if name in _REMOTE_SHELLS and (name != "rsync" or any(":" in word for word in operands)):
        targets = [word for word in operands if ":" in word or name in ("ssh", "sftp")]
        hosts = effects.hosts or [host_of(target.partition(":")[0]) for target in targets]
        return effects._replace(action="network", risk=Risk.PUBLISHING, hosts=hosts)
    if name in _NETWORK_CLIENTS:
        return _client_effects(name, arguments, effects)
    if name in _TASK_RUNNERS:
        return _task_runner_effects(name, arguments, effects)
    return effects


def _unknown_program_effects(arguments: Words) -> ProgramEffects:
    """What any program may do: use each path and each URL that it is given."""
    operands = find_operands(arguments)
    named = [*operands, *find_option_values(arguments)]
    # As in `dd of=/dev/sda`, `make DESTDIR=/usr` and `curl -d @/etc/passwd`.
    mentions = [*named, *(re.sub(r"^(?:\w+=)?@?", "", word) for word in operands)]
    hosts = [host_of(word) for word in named if re.match(r"[\w+]+://", word)]
    if hosts:
        return ProgramEffects(Risk.ORDINARY, "network", mentions=mentions, hosts=hosts)
    return ProgramEffects(Risk.ORDINARY, mentions=mentions)


def _publisher_effects(name: str, operands: Words, effects: ProgramEffects) -> ProgramEffects:
    """The effects of a remote service's client, such as `gh` or `kubectl`."""
    verbs = operands[:1]
    if name in ("gh", "glab"):
        # Their verb follows a noun, as in `gh pr view`.
        verbs = operands[:2]
    if _READ_ONLY_VERBS.intersection(verbs):
        return effects._replace(action="network")
    return effects._replace(action="network", risk=Risk.PUBLISHING)


def _client_effects(name: str, arguments: Words, effects: ProgramEffects) -> ProgramEffects:
    """The effects of `curl` and the like, which publish if they upload to another machine."""
    hosts = list(effects.hosts)
    # An address needs no scheme, so any operand that could be one counts.
    for word in find_operands(arguments):
        if re.match(r"localhost\b|[\w-]+\.[\w.-]+(?:[:/]|$)", word):
            hosts.append(host_of(word))
    is_local = hosts and all(host in _LOCAL_HOSTS for host in hosts)
    if _is_upload(name, arguments) and not is_local:
        return effects._replace(action="network", risk=Risk.PUBLISHING, hosts=hosts)
    return effects._replace(action="network", hosts=hosts)


def _is_upload(name: str, arguments: Words) -> bool:
    # `-X GET` sends nothing, so it is taken out first.
    joined = re.sub(r"(?:-X|--request)[\0=]?(?:GET|HEAD)(?=\0|$)", "", "\0".join(arguments))
    upload_options = {"curl": _CURL_UPLOADS, "wget": _WGET_UPLOADS}.get(name, "")
    return has_option(joined.split("\0"), upload_options)


def _task_runner_effects(name: str, arguments: Words, effects: ProgramEffects) -> ProgramEffects:
    """The effects of a package manager or of `make` and the like, judged by its verb or target."""
    operands = find_operands(arguments)
    if name in _PACKAGE_MANAGERS:
        for verb in operands[:2]:
            if verb in _FETCH_VERBS or verb in _REMOVE_VERBS:
                effects = effects._replace(action="network", words_to_name=arguments.index(verb) + 2)
                if _is_global_install(name, verb, arguments):
                    return effects._replace(risk=Risk.OUTSIDE)
                return effects
        is_rehearsal = [word for word in arguments if "dry" in word] == [
            "--dry-run"
        ] and "--" not in arguments
        if operands[:1] == ["test"] or (
            operands == ["publish"] and is_rehearsal and name in ("cargo", "poetry", "uv")
        ):
            return effects
        # Later operands belong to a script, or name packages.
        operands = operands[:3]
    for verb in operands:
        if _RELEASE_VERB.fullmatch(verb):
            return effects._replace(risk=Risk.PUBLISHING, words_to_name=arguments.index(verb) + 2)
    return effects


def _is_global_install(name: str, verb: str, arguments: Words) -> bool:
    """Whether a package manager would change the user's tools, rather than the project's."""
    return (
        not _GLOBAL_INSTALL_OPTIONS.isdisjoint(arguments)
        or name in ("pipx", "brew", "conda", "gem")
        or find_operands(arguments)[0] in ("tool", "global", "python")
        or (name in ("cargo", "go") and verb == "install")
    )


def _hctl_effects(operands: Words, effects: ProgramEffects) -> ProgramEffects:
    """The effects of our own client, through which an agent reads and saves memories."""
    match operands:
        case (
            ["search" | "context" | "outline" | "refs", *_]
            | ["memory", "get" | "ls" | "history", *_]
            | ["thread", "ls" | "show", *_]
        ):
            return ProgramEffects(Risk.NONE, "memory")
        case ["memory" | "thread", "forget", *_]:
            return ProgramEffects(Risk.DESTRUCTIVE, "memory", words_to_name=3)
        case ["memory" | "thread" | "source", *_]:
            return effects._replace(action="memory", hosts=())
    return effects
