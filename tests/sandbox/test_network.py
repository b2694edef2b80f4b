"""The closed network of the default sandbox, and the hosts that are named or learned."""

import base64
from pathlib import Path

import pytest

from tests.support.sandboxes import agent_could, check_could, connect, fetch, probes, project, python
from tests.support.world import CHECK, FIX, toml


def tunnel(host, port):
    """A command that asks for a page through a tunnel, as every client of HTTPS does."""
    return python(
        "import http.client, os; proxy = http.client.HTTPConnection(os.environ['HTTPS_PROXY'][7:]);"
        f"proxy.set_tunnel({host!r}, {port}); proxy.request('POST', '/', b'x' * 10**6);"
        "assert len(proxy.getresponse().read()) == 10**6 + 4"
    )


def test_each_child_reaches_the_hosts_that_are_named_for_it_and_no_other(closed, site):
    sites = {name: site() for name in ("machines", "projects", "agents", "checks", "unnamed")}
    database, other_local = site("127.0.0.1"), site("127.0.0.1")
    script = probes(
        **{name: fetch(server.url) for name, server in sites.items()},
        tunnel=tunnel("127.0.0.2", sites["projects"].port),
        offer_http2=python(
            "from urllib.request import Request, urlopen;"
            f"urlopen(Request({sites['projects'].url!r}, headers=dict(Upgrade='h2c')), timeout=60)"
        ),
        unnamed_tunnel=tunnel("127.0.0.2", sites["unnamed"].port),
        unnamed_directly=connect("127.0.0.2", sites["unnamed"].port),
        database=fetch(f"http://127.0.0.1:{database.port}"),
        other_local=connect("127.0.0.1", other_local.port),
        other_local_by_proxy=tunnel("localhost", other_local.port),
    )
    closed.settings(f"[runtime]\nhosts = {toml([sites['machines'].entry])}")
    project(
        closed,
        agent=f"{script}; {FIX}",
        check=f"{script}; {CHECK}",
        top=f"hosts = {toml([sites['projects'].entry, database.entry.upper()])}",
        in_agent=f"hosts = {toml([sites['agents'].entry])}",
        in_check=f"hosts = {toml([sites['checks'].entry])}",
    )

    # Detached, or the agent's first connection to an unnamed host would wait for an answer.
    closed.hctl("run", "--detach", "Fix the value")
    run = closed.json("wait")

    everyones = {"machines", "projects", "tunnel", "offer_http2", "database"}
    assert (agent_could(closed, run), check_could(run)) == (everyones | {"agents"}, everyones | {"checks"})
    assert sites["unnamed"].requests == other_local.requests == []
    assert sites["checks"].entry in closed.hctl("show").stdout


@pytest.mark.thorough
def test_an_agent_of_unknown_provider_and_a_check_that_asks_keep_the_whole_network(closed, site):
    script = probes(connect=connect("127.0.0.2", site().port))
    project(closed, agent=f"{script}; {FIX}", check=f"{script}; {CHECK}", in_check="network = true")
    run = closed.run()
    assert agent_could(closed, run) == check_could(run) == {"connect"}
    assert "tests had the whole network" in closed.hctl("show").stdout


@pytest.mark.thorough
def test_the_users_proxy_and_certificates_are_used_and_its_password_stays_outside(closed, site):
    proxy, exempt = site("127.0.0.1"), site()
    home = Path(closed.env["HOME"])
    closed.write({"company/ca.pem": "authority"}, home)
    url = f"http://dev:p%40ssw0rd@127.0.0.1:{proxy.port}"
    closed.env |= {"http_proxy": url, "HTTPS_PROXY": url, "NO_PROXY": "127.0.0.2"}
    closed.env["SSL_CERT_FILE"] = str(home / "company/ca.pem")
    script = probes(
        plain=fetch("http://files.example.test/a?b"),
        tunnel=tunnel("cdn.files.example.test", 443),
        exempt=fetch(exempt.url),
        lookalike=fetch("http://notexample.test/"),
        certificate='grep authority "$SSL_CERT_FILE"',
        password="env | grep ssw0rd",
    )
    project(closed, check=f"{script}; {CHECK}", top=f'hosts = ["*.example.test", "{exempt.entry}"]')

    assert check_could(closed.run()) == {"plain", "tunnel", "exempt", "certificate"}
    login = "Basic " + base64.b64encode(b"dev:p@ssw0rd").decode()
    asked = {(path, headers["Proxy-Authorization"]) for _, path, headers in proxy.requests if path != "/"}
    assert asked == {("http://files.example.test/a?b", login), ("cdn.files.example.test:443", login)}


@pytest.mark.thorough
def test_hosts_are_learned_from_the_users_install_and_never_from_an_agents(closed, site):
    registry, agents_choice = site(), site()
    agent = f"{FIX}; echo {toml(fetch(agents_choice.url) + ' || true')} >> install.sh"
    files = {"install.sh": f"{fetch(registry.url)} || exit 1\n"}
    check = f"{probes(registry=fetch(registry.url))}; {CHECK}"
    project(closed, agent, check, top='setup = "sh install.sh"', in_agent="hosts = []", files=files)

    run = closed.run(status=None)

    assert check_could(run) == {"registry"} and agents_choice.requests == []
    learned = [
        event["payload"]["hosts"] for event in closed.events(run["id"]) if event["type"] == "hosts.learned"
    ]
    assert learned == [[registry.entry]]
    assert registry.entry in closed.hctl("doctor", status=None).stdout
    # Nor does a run that starts from the agent's branch teach anything.
    closed.hctl("run", "Go on", "--base", run["branch"], status=None)
    assert agents_choice.requests == []
    closed.hctl("cancel", run["id"])
    closed.hctl("cancel", status=None)
    closed.hctl("project", "forget", "--yes")
    assert registry.entry not in closed.hctl("doctor", status=None).stdout
