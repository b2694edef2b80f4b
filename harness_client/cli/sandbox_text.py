"""Says in words what a sandbox allowed, what it left open, and what it refused."""

from collections.abc import Sequence

from harness_client.cli.output import safe
from harness_protocol.projects import Evidence, Refusal, RuntimeUsed

_BACKENDS = {"bubblewrap": "bubblewrap", "landlock": "Landlock", "seatbelt": "Seatbelt"}
_MAX_HOSTS = 12


def name_backend(runtime: RuntimeUsed) -> str:
    return _BACKENDS.get(runtime.backend or "", runtime.backend or runtime.name)


def describe_gaps(runtime: RuntimeUsed) -> str:
    """Name a back end that cannot enforce the whole policy, with all that it leaves open."""
    return f"{name_backend(runtime)}, which leaves open: {'; '.join(runtime.lacks)}"


def list_hosts(hosts: Sequence[str]) -> str:
    listed = ", ".join(hosts[:_MAX_HOSTS])
    if len(hosts) > _MAX_HOSTS:
        listed += f" and {len(hosts) - _MAX_HOSTS} more"
    return listed


def describe_sandbox(results: Sequence[Evidence]) -> str:
    """Say which sandbox some checks ran in, and what they could reach. Returns "" if they ran in none."""
    runtimes = {
        result.check: result.runtime for result in results if result.runtime and result.runtime.backend
    }
    if not runtimes:
        return ""
    first = next(iter(runtimes.values()))
    if first.lacks:
        return safe(f"{describe_gaps(first)}.\n{first.to_close or ''}".strip())
    lines = [name_backend(first)]
    with_network = [check for check, runtime in runtimes.items() if runtime.network]
    hosts = list(dict.fromkeys(host for runtime in runtimes.values() for host in runtime.hosts))
    if hosts:
        lines.append(f"the checks could reach {list_hosts(hosts)}")
    if with_network:
        lines.append(f"{', '.join(with_network)} had the whole network")
    if not hosts and not with_network:
        lines.append("the checks had no network")
    return safe("; ".join(lines))


def describe_refusal(refusal: Refusal) -> str:
    return safe(f"The sandbox refused {refusal.what}. To allow it, add `{refusal.line}` {refusal.where}.")
