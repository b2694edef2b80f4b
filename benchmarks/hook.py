"""A prompt hook, from its start to its exit, with recall over the 100k chunks of `scale`."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import corpus, scale
from benchmarks.daemon import HCTL, scratch_daemon
from benchmarks.figures import Figure
from harness_client import Client
from harness_protocol.recall import WaitForIndex
from harness_protocol.threads import ForgetThread, ListThreads

WARM_UP, PROMPTS, PROMPTS_A_CONVERSATION = 10, 200, 10


def measure(folder: Path) -> Iterator[Figure]:
    """Time the hook against a bare start of Python, and check that it was really recalling."""
    small = folder / "100k"
    scale.build_small(small)
    project = str(small / "project")
    with scratch_daemon(small) as (env, _), Client(home=env["HARNESSD_HOME"]) as client:

        def timed(*argv: str, payload: object = None) -> tuple[float, bytes]:
            began = time.perf_counter()
            done = subprocess.run(
                argv, env=env, input=json.dumps(payload).encode(), capture_output=True, check=True
            )
            return (time.perf_counter() - began) * 1000, done.stdout

        client.call(WaitForIndex(cwd=project, level="embedded"))
        hooks = []
        bare = []
        started = time.time_ns()
        for number, prompt in enumerate(corpus.queries(small / "project", WARM_UP + PROMPTS)):
            session = str(number // PROMPTS_A_CONVERSATION + started)
            payload = {
                "hook_event_name": "UserPromptSubmit",
                "session_id": session,
                "cwd": project,
                "prompt": prompt,
            }
            hooks.append(timed(HCTL, "hook", "claude", payload=payload))
            bare.append(timed(sys.executable, "-c", "pass"))
        for thread in client.call(ListThreads(cwd=project)).threads:
            client.call(ForgetThread(cwd=project, thread=thread.name))
    recalled = sum(bool(output) for _, output in hooks[WARM_UP:])
    assert recalled > 0.9 * PROMPTS, "the hooks were not recalling"
    ours, theirs = (statistics.median(ms for ms, _ in samples[WARM_UP:]) for samples in (hooks, bare))
    detail = f"{ours:.1f} ms to {theirs:.1f} ms; {recalled} of {PROMPTS} recalled"
    yield Figure("A prompt hook at 100k, to a bare Python start", ours / theirs, "x", detail, at_most=3.5)
