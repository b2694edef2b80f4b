"""The first program of every sandboxed child: it finishes the sandbox, and then becomes the command.

It is run as `python -I enter.py FILE`, and FILE holds the orders that `entering.py` wrote. They include the child's
variables, because one such as LD_PRELOAD would otherwise act on this program, before it has confined itself. It starts
for every child, so it imports next to nothing.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would load enum, and double the start-up time
import marshal
import os
import sys

# conda-forge's Python 3.11 was built against a C library too old to name it.
_O_PATH = getattr(os, "O_PATH", 0o10000000)
_CANNOT_EXECUTE = 126
_COMMAND_NOT_FOUND = 127
_NETWORK_COUNTERS = "/proc/self/net/snmp"

# Landlock's system calls have these numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_RULE_PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522


def hand_over_sockets(handover: str, ports: list[int], env: dict[str, str]) -> dict[str, str]:
    """Listen on this private loopback, pass the sockets to the daemon, and return the variables for its proxy."""
    import _socket

    def listen(family: int, host: str, port: int) -> _socket.socket:
        listening = _socket.socket(family)
        listening.bind((host, port))
        listening.listen(128)
        return listening

    forwarded = []
    for port in ports:
        for family, host in ((_socket.AF_INET, "127.0.0.1"), (_socket.AF_INET6, "::1")):
            try:
                forwarded.append(listen(family, host, port))
            except OSError as error:
                # A machine may well lack IPv6.
                if family == _socket.AF_INET:
                    print(f"The sandbox cannot forward localhost:{port}: {error.strerror}", file=sys.stderr)
    proxy = listen(_socket.AF_INET, "127.0.0.1", 0)
    # By these counters the daemon can tell afterwards whether a connection found nobody listening.
    counters = os.open(_NETWORK_COUNTERS if os.path.exists(_NETWORK_COUNTERS) else os.devnull, os.O_RDONLY)
    numbers = [counters, *(each.fileno() for each in (proxy, *forwarded))]
    descriptors = b"".join(number.to_bytes(4, sys.byteorder) for number in numbers)
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(handover)
    connection.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])

    port = proxy.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    variables = {"http_proxy": url, "https_proxy": url, "no_proxy": "localhost,127.0.0.1,::1,0.0.0.0"}
    variables |= {name.upper(): value for name, value in variables.items()}
    # Java ignores those. JAVA_TOOL_OPTIONS would reach every Java program, and make each print a line.
    java = " ".join(
        f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}" for scheme in ("http", "https")
    )
    maven = f"{java} -Daether.connector.http.useSystemProperties=true"
    for name, options in (("GRADLE_OPTS", java), ("MAVEN_OPTS", maven)):
        variables[name] = f"{env.get(name, '')} {options}".strip()
    # Node's own `fetch` ignores the others without it.
    return variables | {"NODE_USE_ENV_PROXY": "1"}


def apply_landlock(handled: int, scopes: int, rules: list[tuple[str, int]]) -> None:
    """Give up the `handled` rights but where a rule grants them, and any capability that root would have."""
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)

    def checked(result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

    def call(number: int, *arguments: int | bytes) -> int:
        values = [
            value if isinstance(value, bytes) else ctypes.c_long(value) for value in (number, *arguments)
        ]
        return checked(libc.syscall(*values))

    def packed(number: int, size: int = 8) -> bytes:
        return number.to_bytes(size, sys.byteorder)

    # The middle field is for TCP ports, which stay open. An older kernel accepts fields that it lacks, if they are 0.
    attributes = packed(handled) + packed(0) + packed(scopes)
    ruleset = call(_CREATE_RULESET, attributes, len(attributes), 0)
    for path, rights in rules:
        try:
            descriptor = os.open(path, _O_PATH)
        except OSError:
            continue
        call(_ADD_RULE, ruleset, _RULE_PATH_BENEATH, packed(rights) + packed(descriptor, 4), 0)
        os.close(descriptor)
    checked(libc.prctl(*map(ctypes.c_ulong, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))))
    checked(libc.capset(packed(_CAPABILITY_VERSION_3, 4) + packed(0, 4), bytes(24)))
    call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def apply_nono(readable: list[str], writable: list[str], platform_rules: list[str]) -> None:
    """Confine this process through the library nono, which on macOS writes and applies a Seatbelt profile."""
    import nono_py

    capabilities = nono_py.CapabilitySet()
    for paths, mode in ((readable, nono_py.AccessMode.READ), (writable, nono_py.AccessMode.READ_WRITE)):
        for path in filter(os.path.exists, paths):
            if os.path.isdir(path):
                capabilities.allow_path(path, mode)
            else:
                capabilities.allow_file(path, mode)
    for rule in platform_rules:
        capabilities.platform_rule(rule)
    nono_py.apply(capabilities)


def main() -> None:
    """Carry out the orders. Any failure before the command starts leaves the `started` file unmade."""
    with open(sys.argv[1], "rb") as file:
        orders = marshal.load(file)
    os.unlink(sys.argv[1])
    argv = orders["argv"]
    # The supervisor's mark, by which survivors are found.
    env = orders["env"] | {"HARNESS_CHILD": os.environ.get("HARNESS_CHILD", "")}
    if "proxy" in orders:
        env |= hand_over_sockets(orders["proxy"][0], orders["proxy"][1], env)
    if "landlock" in orders:
        apply_landlock(*orders["landlock"])
    if "nono" in orders:
        apply_nono(*orders["nono"])
    os.close(os.open(orders["started"], os.O_CREAT | os.O_WRONLY, 0o600))
    # Python ignores these, and the command would inherit that.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(_COMMAND_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE)


if __name__ == "__main__":
    main()
