import os
import plistlib
import re
import socket
import subprocess
import sys
import urllib.error
import urllib.parse
import urllib.request
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest

from harness_client.cli.status import list_warnings
from harness_client.service import installing
from harness_protocol.daemon import GetStatus
from harness_protocol.paths import Places
from tests.support.waiting import is_alive, until
from tests.support.world import BIN
from tools.generate import ROOT

pytestmark = pytest.mark.real_start

# It stands in for systemd's manager, which cannot run here, by handing the units' own lines to its socket activator.
SYSTEMCTL = f"""#!{sys.executable}
import os, re, shlex, subprocess, sys
from pathlib import Path
scratch, verb = Path(os.environ["SCRATCH"]), sys.argv[2]
with open(scratch / "orders", "a") as orders:
    print(*sys.argv[2:], file=orders)
if verb == "restart":
    text = "".join(path.read_text() for path in Path.home().glob(".config/systemd/user/*")).replace("%%", "%")
    values = lambda key: re.findall(f"(?m)^{{key}}=(.*)", text)
    variables = [shlex.split(each)[0] for each in values("Environment")]
    variables += [f"NOTIFY_SOCKET={{scratch}}/notify", "WATCHDOG_USEC=200000"]
    command = ["systemd-socket-activate", "-l", *values("ListenStream"), *(f"--setenv={{each}}" for each in variables)]
    with open(scratch / "journal", "w") as journal:
        activator = subprocess.Popen(command + shlex.split(values("ExecStart")[0]), stdout=journal, stderr=journal)
    while "Listening" not in (scratch / "journal").read_text() and activator.poll() is None:
        os.sched_yield()
    (scratch / "activator").write_text(f"{{activator.pid}}\\n")
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def get(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers)) as reply:
            return reply.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code


@pytest.mark.thorough
def test_metrics_are_served_only_if_asked_for_on_loopback_and_hold_no_content(world):
    world.settings("")
    assert world.project().daemon().net_connections("inet") == []
    world.hctl("daemon", "stop")
    world.settings(f"metrics.port = {(port := free_port())}")
    run = world.run(task="Fix the unmistakable")
    world.hctl("search", "unmistakable")

    assert [each.laddr for each in world.daemon().net_connections("inet")] == [("127.0.0.1", port)]
    text = get(url := world.json("status")["metrics_url"])
    for name in (
        'request_seconds_count{method="run.start"} pool_busy_workers pool_queue_age_seconds outbox_jobs outbox_lag_seconds '
        'outbox_attempts_total index_lag_seconds cache_hits_total runs{state="READY_FOR_QA"} agent_tokens_total '
        'agent_cost_dollars_total database_bytes{file="wal"} disk_free_bytes recovery_seconds'
    ).split():
        assert f"\nharnessd_{name}" in text
    assert not any(each in text for each in (run["id"], "unmistakable", str(world.folder), "script"))
    assert set(re.findall(r"harnessd_\w+", (ROOT / "prometheus/alerts.yml").read_text())) <= set(
        re.findall(r"\w+", text)
    )
    assert (get(url, Host="rebound.example"), get(url.replace("metrics", "runs"))) == (403, 404)

    world.hctl("daemon", "stop")
    with socket.create_server(("127.0.0.1", port)):
        assert f"port {port}" in world.json("status")["warnings"][0]


@pytest.mark.thorough
def test_an_upgrade_is_pointed_out(world):
    world.settings("")
    assert "Next:" in world.on_a_terminal() and "Usage:" in world.hctl().stdout
    with world.client() as client:
        now = client.call(GetStatus())
    assert (
        list_warnings(now) == []
        and "older than this hctl" in list_warnings(msgspec.structs.replace(now, version="0.0.9"))[0]
    )

    copy = world.scratch / "installed"
    subprocess.run(["cp", "-R", ROOT / "protocol", copy], check=True)
    world.hctl("daemon", "stop")
    world.hctl("status", env={"PYTHONPATH": str(copy)})
    os.utime(copy / "harness_protocol/version.py", (1, 1))
    assert (
        "daemon is older" in world.hctl("status").stdout
        and "daemon is older" in world.hctl("doctor", status=1).stdout
    )


def test_the_plist_parses_and_holds_no_credential(tmp_path):
    env = {
        "HOME": f"{tmp_path}/a <b> & c",
        "PATH": "/opt/bin",
        "HF_TOKEN": "x",
        "HF_ENDPOINT": "https://me:pw@mirror",
        "HTTPS_PROXY": "http://me:pw@proxy",
    }
    service, texts = installing.plan(Places(env), env, "darwin")
    job = plistlib.loads(texts[Path(env["HOME"], "Library/LaunchAgents", f"{service.name}.plist")].encode())
    assert job["EnvironmentVariables"] == {"HOME": env["HOME"], "PATH": "/opt/bin"}
    assert job["ProgramArguments"][0] == sys.executable
    assert plistlib.loads((ROOT / "systemd/local.harnessd.plist").read_bytes()).keys() <= job.keys()


@pytest.mark.outside
def test_a_real_prometheus_scrapes_it_and_promtool_passes_the_metrics_and_rules(world):
    port, web = free_port(), free_port()
    world.settings(f"low_disk_mb = 1e11\nmetrics.port = {port}")
    world.project().run()
    subprocess.run(
        ["promtool", "check", "metrics"], input=world.hctl("metrics").stdout, text=True, check=True
    )
    subprocess.run(["promtool", "check", "config", ROOT / "prometheus/prometheus.yml"], check=True)
    config = (
        (ROOT / "prometheus/prometheus.yml").read_text().replace(":9464", f":{port}").replace("15s", "1s")
    )
    config = "global: { evaluation_interval: 1s }\n" + config.replace(
        "alerts.yml", str(ROOT / "prometheus/alerts.yml")
    )
    world.write({"prometheus.yml": config}, world.scratch)

    def query(expression):
        with suppress(OSError, TypeError):
            answer = get(
                f"http://127.0.0.1:{web}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
            )
            return msgspec.json.decode(answer)["data"]["result"]

    options = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{web}",
    ]
    with subprocess.Popen(
        ["prometheus", *options], cwd=world.scratch, stderr=subprocess.DEVNULL
    ) as prometheus:
        try:
            assert (
                until(lambda: query('harnessd_runs{state="READY_FOR_QA"}'), "a scrape", pause_s=0.2)[0][
                    "value"
                ][1]
                == "1"
            )
            until(lambda: query('ALERTS{alertname="HarnessdDiskLow"}'), "the alert", pause_s=0.2)
        finally:
            prometheus.kill()


@pytest.mark.outside
def test_the_service_is_installed_activated_by_its_socket_and_uninstalled(world):
    world.script("systemctl", SYSTEMCTL)
    world.env |= {"PATH": f"{world.scratch}:{world.env['PATH']}", "HF_HOME": '/a "b" 100%'}
    world.settings("")
    own, notices = world.project().daemon(), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    notices.bind(str(world.scratch / "notify"))
    notices.settimeout(30)
    with notices:
        files = world.json("daemon", "install")["files"]
        served = world.daemon()
        assert not is_alive(own) and served == world.recorded("activator")[0]
        assert served.environ()["HF_HOME"] == '/a "b" 100%'
        while notices.recv(100) != b"READY=1":
            pass
        assert [notices.recv(100) for _ in range(2)] == [b"WATCHDOG=1"] * 2

    (Path(world.env["HOME"], ".local/bin")).mkdir(parents=True)
    Path(world.env["HOME"], ".local/bin/harnessd").symlink_to(BIN / "harnessd")
    for units in (files, [str(ROOT / "systemd" / name) for name in ("harnessd.socket", "harnessd.service")]):
        env = world.env | {"XDG_RUNTIME_DIR": str(world.scratch)}
        verdict = subprocess.run(
            ["systemd-analyze", "--user", "verify", *units], env=env, capture_output=True, text=True
        )
        assert verdict.returncode == 0 and "harnessd" not in verdict.stderr, verdict.stderr
    assert "ok    service" in world.hctl("doctor", status=None).stdout

    path = world.json("status")["socket"]
    world.hctl("daemon", "stop")
    assert Path(path).is_socket(), "it is the manager's"
    world.hctl("daemon", "status", status=4)
    world.settings("slots = 0")
    assert "slots" in world.error("status", status=2)["message"]
    until(lambda: not any(map(is_alive, world.recorded("activator"))), "the refused start to end")
    world.settings("")
    assert (
        world.daemon() == world.recorded("activator")[0]
        and "reset-failed" in (world.scratch / "orders").read_text()
    )

    world.hctl("daemon", "uninstall")
    assert not any(map(os.path.exists, files)) and "--detach" in world.daemon().cmdline()
    Path(files[1]).write_text("[Service]\n")
    assert "did not write it" in world.error("daemon", "install")["message"]


@pytest.mark.thorough
def test_doctor_sees_that_the_projects_agent_is_gone(world):
    world.project().hctl("doctor")
    (world.scratch / "agent").unlink()
    [fault] = [each for each in world.json("doctor", status=1)["checks"] if each["status"] == "fault"]
    assert fault["detail"].startswith(f"{world.scratch / 'agent'}, the program of the agent script")


@pytest.mark.thorough
def test_doctor_says_what_would_keep_the_daemon_from_starting(world):
    world.settings("")
    world.project().hctl("status")
    world.hctl("daemon", "stop")
    world.settings("slots = [")
    world.write({"harness.toml": "max_attempts = 0"})
    with open(world.home / "harness.db", "r+b") as database:
        database.write(b"damaged" * 100)
    faults = [each for each in world.json("doctor", status=1)["checks"] if each["status"] == "fault"]
    assert [each["check"] for each in faults] == [
        "config",
        "config",
        "database",
    ] and "hctl restore" in faults[2]["fix"]
