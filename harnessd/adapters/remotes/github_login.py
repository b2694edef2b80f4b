"""Finds the GitHub server of a host, and the user's token for it. It asks `gh` and `ssh` what they know."""

import shutil
from collections.abc import Mapping
from contextlib import suppress

import anyio

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.delivery import github_hosts
from harnessd.delivery.github_hosts import Server

_PROGRAM_TIMEOUT_S = 15


async def find_server(host: str, github_api: str, env: Mapping[str, str]) -> Server:
    """Find a host's GitHub server. No request is sent to find out, so a host that is not GitHub learns nothing."""
    server = github_hosts.known_server(host, github_api, env)
    if server is None:
        host = await _behind_ssh_alias(host, env)
        server = github_hosts.known_server(host, github_api, env)
    if server:
        return server
    if await _stored_token(host, env):
        return github_hosts.server_at(host)
    raise HarnessError(
        ErrorCode.INVALID_PARAMS,
        f"{host} is not known to be GitHub, so nothing was sent to it or to any other server.",
        f"If it is a GitHub Enterprise Server, run `gh auth login --hostname {host}`, or set GH_HOST, "
        "or set github_api under [remotes] in config.toml.",
    )


async def find_token(server: Server, env: Mapping[str, str]) -> str:
    """Find the user's token for a server: in their variables, or else from `gh`."""
    for name in server.token_variables:
        token = env.get(name, "").strip()
        if token:
            return token
    token = await _stored_token(server.host, env)
    if token:
        return token
    raise HarnessError(ErrorCode.FORBIDDEN, f"There is no token for {server.host}.", token_fix(server))


def token_fix(server: Server) -> str:
    return f"Set {server.token_variables[0]}, or log in with `gh auth login --hostname {server.host}`."


async def _stored_token(host: str, env: Mapping[str, str]) -> str:
    """What `gh auth login` stored. With a token in its variables, gh would print that for any host."""
    variables = (*github_hosts.CLOUD_VARIABLES, *github_hosts.ENTERPRISE_VARIABLES)
    without_tokens = {name: value for name, value in env.items() if name not in variables}
    return await _output_of(["gh", "auth", "token", f"--hostname={host}"], without_tokens)


async def _behind_ssh_alias(host: str, env: Mapping[str, str]) -> str:
    """Resolve an alias in ~/.ssh/config, as people with two accounts have. `ssh -G` connects to nothing."""
    for line in (await _output_of(["ssh", "-G", "--", host], env)).splitlines():
        if line.startswith("hostname "):
            return line.removeprefix("hostname ")
    return host


async def _output_of(command: list[str], env: Mapping[str, str]) -> str:
    """Run a program and return its output. Empty if it is missing, fails or hangs."""
    program = await anyio.to_thread.run_sync(lambda: shutil.which(command[0], path=env.get("PATH", "")))
    if program:
        with anyio.move_on_after(_PROGRAM_TIMEOUT_S), suppress(OSError):
            done = await anyio.run_process([program, *command[1:]], env=env, check=False)
            if done.returncode == 0:
                return done.stdout.decode(errors="replace").strip()
    return ""
