"""Decides which GitHub server a remote or an issue is on, and which token may go there. Pure.

The rules are those of GitHub's `gh`. GH_TOKEN is for github.com and for subdomains of ghe.com.
GH_ENTERPRISE_TOKEN is for an Enterprise Server, and goes only to one that the user has named.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

GITHUB_COM = "github.com"
CLOUD_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
ENTERPRISE_VARIABLES = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
_ENTERPRISE_PATH = "/api/v3"
_LOOPBACK = ("127.0.0.1", "localhost")
_OTHER_FORGE = re.compile(r"gitlab|bitbucket|codeberg|gitea|forgejo|azure\.com$|visualstudio\.com$|sr\.ht$")


class Server(NamedTuple):
    """A GitHub server: its host as `gh` names it, and the address of its REST API."""

    host: str
    api: str

    @property
    def token_variables(self) -> tuple[str, ...]:
        if self.host == GITHUB_COM or self.host.endswith(".ghe.com"):
            return CLOUD_VARIABLES
        return ENTERPRISE_VARIABLES

    @property
    def graphql_api(self) -> str:
        if self.api.endswith(_ENTERPRISE_PATH):
            return self.api.removesuffix("/v3") + "/graphql"
        return f"{self.api}/graphql"


def known_server(host: str, github_api: str, env: Mapping[str, str]) -> Server | None:
    """The server for `host`, or None if neither its name, config.toml nor GH_HOST says that it is GitHub.

    An empty `host` stands for a repository that is named without one.
    """
    configured = _configured_server(github_api)
    host = normalized(host)
    named = normalized(env.get("GH_HOST", ""))
    if not host and named and configured == server_at(GITHUB_COM):
        return server_at(named)
    if host in ("", configured.host, urlsplit(github_api).hostname):
        return configured
    if host == GITHUB_COM or host.endswith(".ghe.com"):
        return server_at(host)
    if urlsplit(github_api).hostname in _LOOPBACK and not is_another_forge(host):
        # A tunnel to an Enterprise Server, whose own name only the remote shows.
        return Server(host, configured.api)
    if host == named:
        return server_at(host)
    return None


def is_another_forge(host: str) -> bool:
    """Whether the name alone shows that the host is not GitHub."""
    return bool(_OTHER_FORGE.search(host))


def server_at(host: str) -> Server:
    """The server of a host that is known to be GitHub."""
    if host == GITHUB_COM or host.endswith(".ghe.com"):
        return Server(host, f"https://api.{host}")
    return Server(host, f"https://{host}{_ENTERPRISE_PATH}")


def _configured_server(github_api: str) -> Server:
    api = github_api.rstrip("/")
    host = normalized(urlsplit(api).hostname or "")
    if host in _LOOPBACK and not api.endswith(_ENTERPRISE_PATH):
        # A proxy on this machine stands in for github.com.
        return Server(GITHUB_COM, api)
    return Server(host.removeprefix("api."), api)


def normalized(host: str) -> str:
    """github.com also answers as www.github.com and ssh.github.com."""
    host = host.strip().lower()
    if host.endswith(f".{GITHUB_COM}"):
        return GITHUB_COM
    if host.endswith(".ghe.com"):
        return ".".join(host.split(".")[-3:])
    return host
