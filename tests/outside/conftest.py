import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tools.generate import ROOT

TOOLS = ROOT / ".tools"


class Claude:
    """Puts the pinned Claude Code first on the world's PATH, behind the scripted model's wrapper."""

    def __init__(self, world):
        self._scripts, self._requests = world.scratch / "scripts.json", world.scratch / "requests.jsonl"
        program = TOOLS / "node_modules/claude/claude"
        assert program.exists(), "run tests/outside/install-tools"
        wrapper = [
            sys.executable,
            Path(__file__).with_name("scripted_model.py"),
            self._scripts,
            self._requests,
            program,
        ]
        world.script("claude", f'exec unshare -rn {shlex.join(map(str, wrapper))} "$@"')
        world.env |= {
            "PATH": f"{world.scratch}:{world.env['PATH']}",
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_TMPDIR": str(world.scratch),
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
        }

    def script(self, **scripts):
        self._scripts.write_text(json.dumps(scripts))

    def requests(self, script):
        entries = map(json.loads, self._requests.read_text().splitlines())
        return [
            entry["body"] for entry in entries if entry["script"] == script and entry["body"].get("tools")
        ]

    def tool_results(self, script):
        """What the model had been told by the end of a script, as (is an error, text)."""
        contents = (message["content"] for message in self.requests(script)[-1]["messages"])
        parts = (part for content in contents if isinstance(content, list) for part in content)
        return [
            (part.get("is_error", False), str(part["content"]))
            for part in parts
            if part["type"] == "tool_result"
        ]


@pytest.fixture
def claude(world):
    return Claude(world)


@pytest.fixture
def tools(world):
    """Puts node, uv, Poetry and pnpm on the world's PATH."""
    world.env["PATH"] += f":{TOOLS / 'bin'}:{Path(shutil.which('node')).parent}"
    return world


@pytest.fixture
def online(world):
    """Lets the world install packages as this machine does. It is never combined with an agent program."""
    prefixes = (
        "HF_ENDPOINT",
        "HF_HUB_DISABLE_XET",
        "HF_HUB_DOWNLOAD_TIMEOUT",
        "HF_HUB_ETAG_TIMEOUT",
        "PIP_",
        "UV_",
        "NPM_CONFIG_",
        "SSL_CERT_",
        "REQUESTS_CA",
        "NODE_EXTRA_CA",
        "HTTP_PROXY",
        "HTTPS_PROXY",
        "NO_PROXY",
    )
    world.env |= {name: value for name, value in os.environ.items() if name.upper().startswith(prefixes)}
    return world
