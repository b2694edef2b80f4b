"""What a round of a session document costs, beside two calls of `hctl status`."""

import subprocess
import time
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.daemon import HCTL, elapsed_ms, scratch_daemon
from benchmarks.figures import Figure, medians

_ROUNDS = 11
_END = "<!-- /agent:exchange -->\n"


def _history(size_bytes: int) -> str:
    """Make a session document of at least this size, full of answered rounds."""
    rounds = []
    total = 0
    for number in count():
        points = "".join(
            f"- Point {point} of answer {number}, in a sentence of ordinary length.\n" for point in range(6)
        )
        rounds.append(f"\u276f Question {number}?\n\n### Re: {number}\n\n{points}\n```sh\nmake test\n```\n\n")
        total += len(rounds[-1].encode())
        if total >= size_bytes:
            break
    return f"Prose.\n\n<!-- agent:exchange -->\n{''.join(rounds)}<!-- agent:boundary:00000000 -->\n{_END}"


def measure(folder: Path) -> Iterator[Figure]:
    """Time a round in documents of 100 kB and 1 MB."""
    numbers = count()
    with scratch_daemon(folder) as (env, _):
        (folder / "state/config.toml").write_text('embedder = "none"\n')
        subprocess.run([HCTL, "daemon", "stop"], env=env, check=True, stdout=subprocess.DEVNULL)
        subprocess.run(["git", "init", "-q", folder / "project"], env=env, check=True)

        def round_ms(path: Path) -> float:
            """The user types before the preflight, and again before the response, so that it is a real merge."""
            path.write_text(path.read_text().replace(_END, f"Question {next(numbers)}?\n{_END}"))
            taken_ms = elapsed_ms(env, HCTL, "doc", "preflight", str(path))
            path.write_text(f"Edit {next(numbers)}. {path.read_text()}")
            answer = f"Answer {next(numbers)}".encode()
            started = time.perf_counter()
            subprocess.run(
                [HCTL, "doc", "finalize", path], env=env, input=answer, check=True, stdout=subprocess.DEVNULL
            )
            return taken_ms + (time.perf_counter() - started) * 1000

        paths = [folder / f"project/{size}.md" for size in (100_000, 1_000_000)]
        for path in paths:
            path.write_text(_history(int(path.stem)))
            round_ms(path)
        status, small, large = medians(
            _ROUNDS,
            lambda: elapsed_ms(env, HCTL, "status") + elapsed_ms(env, HCTL, "status"),
            *(partial(round_ms, path) for path in paths),
        )
    yield Figure(
        "A round of a 100 kB document, to two `hctl status`",
        small / status,
        "x",
        f"{small:.0f} ms to {status:.0f} ms",
        at_most=4,
    )
    yield Figure(
        "A round of a 1 MB document, to that of 100 kB", large / small, "x", f"{large:.0f} ms", at_most=12
    )
