"""The pinned agent programs, set up for a scratch user whose whole world has loopback as its only network."""

import json
import subprocess
import sys
from pathlib import Path

from tests.outside.scripted_model import PORT
from tools.generate import ROOT

TOOLS = ROOT / ".tools"
URL = f"http://127.0.0.1:{PORT}"
PROGRAMS = {
    "claude": "claude/claude",
    "codex": "codex/vendor/*/bin/codex",
    "opencode": "opencode/bin/opencode",
}
CODEX_CONFIG = f"""model = "scripted"
model_provider = "scripted"

[model_providers.scripted]
name = "scripted"
base_url = "{URL}/v1"
env_key = "SCRIPTED_KEY"
request_max_retries = 0
stream_max_retries = 0
"""
OPENCODE_CONFIG = {
    "model": "scripted/model",
    "small_model": "scripted/model",
    "enabled_providers": ["scripted"],
    # For `opencode acp`, which asks only if its config says so.
    "permission": {"*": "ask"},
    "provider": {
        "scripted": {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{URL}/v1", "apiKey": "dummy"},
            "models": {
                "model": {"limit": {"context": 200_000, "output": 8000}, "cost": {"input": 3, "output": 15}}
            },
        }
    },
}
_OPENCODE_OFF = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE")
_QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "npm_config_offline": "true",
    **{f"OPENCODE_DISABLE_{name}": "1" for name in _OPENCODE_OFF},
}


class Model:
    """From here on, everything that the world starts is in the scripted model's namespace."""

    def __init__(self, world):
        self._scripts, self._requests = world.scratch / "scripts.json", world.scratch / "requests.jsonl"
        self._requests.touch()
        self._world = world
        server = [sys.executable, Path(__file__).with_name("scripted_model.py")]
        self._process = subprocess.Popen(
            ["unshare", "-rn", *server, self._scripts, self._requests, world.home / "worktrees"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": "/usr/bin:/bin"},
        )
        assert self._process.stdout.readline() == b"listening\n"
        world.prefix = [
            "nsenter",
            f"--target={self._process.pid}",
            "--user",
            "--net",
            "--preserve-credentials",
        ]
        (programs := world.folder / "agents").mkdir()
        for name, pattern in PROGRAMS.items():
            found = list((TOOLS / "node_modules").glob(pattern))
            assert found, "run tests/outside/install-tools"
            (programs / name).symlink_to(found[0])
        configs = {
            ".codex/config.toml": CODEX_CONFIG,
            ".config/opencode/opencode.json": json.dumps(OPENCODE_CONFIG),
            # OpenCode would spend seconds of each start on its catalogue of other providers' models.
            "no-models.json": "{}",
        }
        world.write(configs, world.env["HOME"])
        # As OpenCode has it once it has been used.
        (ripgrep := Path(world.env["HOME"], ".cache/opencode/bin/rg")).parent.mkdir(parents=True)
        ripgrep.symlink_to(next((TOOLS / "node_modules").glob("codex/vendor/*/codex-path/rg")))
        world.env |= _QUIET | {
            "PATH": f"{programs}:{world.env['PATH']}",
            "ANTHROPIC_BASE_URL": URL,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_TMPDIR": str(world.scratch),
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "SCRIPTED_KEY": "dummy",
            "OPENCODE_MODELS_PATH": f"{world.env['HOME']}/no-models.json",
        }

    def confined(self, backend=None):
        """Leave the world with the default sandbox, and with no setting that keeps an agent off the network."""
        for name in _QUIET:
            del self._world.env[name]
        return self._world.confined(backend)

    def stand_for(self, *hosts):
        """Become the user's proxy, and answer for these hosts with a certificate that the user trusts."""
        folder = self._world.scratch
        key = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        names = ",".join(f"DNS:{host}" for host in hosts)
        signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        for options in (
            ["-subj", "/CN=Test CA", "-keyout", "ca.key", "-out", "ca.pem"],
            [
                "-subj",
                "/CN=Test",
                "-keyout",
                "tls.pem",
                "-out",
                "tls.pem",
                *signed,
                "-addext",
                f"subjectAltName={names}",
            ],
        ):
            subprocess.run([*key, *options], cwd=folder, check=True, capture_output=True)
        self._world.env |= {"HTTPS_PROXY": URL, "NO_PROXY": "127.0.0.1"}
        self._world.env |= dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(folder / "ca.pem"))
        (folder / "visits").touch()

    def visits(self):
        """The host, the path and the login of each request that came through the proxy."""
        return [json.loads(line) for line in (self._world.scratch / "visits").read_text().splitlines()]

    def script(self, **scripts):
        self._scripts.with_suffix(".new").write_text(json.dumps(scripts))
        self._scripts.with_suffix(".new").replace(self._scripts)

    def requests(self, script, host=None):
        entries = map(json.loads, self._requests.read_text().split("\n")[:-1])
        return [
            entry["body"] for entry in entries if entry["script"] == script and host in (None, entry["host"])
        ]

    def heard(self, script, host=None):
        """All that the model had been told by the end of a script."""
        body = self.requests(script, host)[-1]
        return json.dumps(body.get("messages") or body["input"])

    def close(self):
        with self._process:
            self._process.stdin.close()
