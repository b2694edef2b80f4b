import subprocess
import sys
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from harness_protocol.framing import LineSplitter


@given(st.lists(st.binary(max_size=14).filter(lambda line: b"\n" not in line)), st.lists(st.integers(0, 200)))
def test_any_split_of_a_stream_gives_the_same_lines(lines, cuts):
    stream = b"".join(line + b"\n" for line in lines)
    splitter = LineSplitter(limit_bytes=10)
    pieces = [stream[start:end] for start, end in pairwise([0, *sorted(cuts), len(stream) + 200])]
    found = [line for piece in pieces for line in splitter.feed(piece)]
    assert found == [None if len(line) > 10 else line for line in lines if line.strip() or len(line) > 10]


def test_a_long_line_is_reported_before_it_ends():
    splitter = LineSplitter(limit_bytes=4)
    assert splitter.feed(b"12345") == [None]
    assert splitter.feed(b"678") == []
    assert splitter.feed(b"9\nok\n") == [b"ok"]


def test_paths_and_redaction_load_without_third_party_packages():
    code = (
        "import sys, harness_protocol.paths, harness_protocol.redaction, harness_client; print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "harness_protocol.redaction" in loaded
    assert not {"msgspec", "anyio", "click"} & set(loaded)
