import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_client.hosts import transcripts
from harness_protocol import frames, hosts
from harness_protocol.conversations import ImportConversation
from harnessd.server import decoding
from tests.fuzz.mutations import reshaped, spliced

AT = "2026-03-01T10:00:00Z"
PIECES = [
    *(bytes([each]) for each in b'{}[]",:\\ \r\0\xff'),
    b"\\ud800",
    b"\xef\xbb\xbf",
    b"9" * 5000,
    b"[" * 5000,
]


def claude(number, role, content):
    message = {"role": role, "content": content}
    return {
        "type": role,
        "uuid": f"u{number}",
        "sessionId": "s1",
        "cwd": "/p",
        "gitBranch": "main",
        "timestamp": AT,
        "message": message,
    }


def codex(number, kind, **item):
    facts = {"type": "item_completed", "turn_id": "t", "item": {"id": f"i{number}", "type": kind, **item}}
    return {"type": "event_msg", "timestamp": AT, "payload": facts}


def opencode(number, role, **part):
    return {"message": {"role": role, "time": {"created": 1_772_359_200_000 + number}}, "part": part}


def said(text):
    return [{"type": "text", "text": text}]


# Each row, and the text that is lost with it.
SAMPLES = {
    "claude": [
        (claude(0, "user", "Fix it"), "Fix it"),
        (
            claude(
                1,
                "assistant",
                [{"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "make"}}],
            ),
            "$ make",
        ),
        (claude(2, "user", [{"type": "tool_result", "tool_use_id": "t", "content": said("ok")}]), "$ make"),
        (claude(3, "assistant", said("Fixed.")), "Fixed."),
        (claude(4, "user", said("Спасибо")), "Спасибо"),
    ],
    "codex": [
        (
            {
                "type": "session_meta",
                "payload": {"id": "s1", "cwd": "/p", "git": {"branch": "main"}, "source": "cli"},
            },
            None,
        ),
        (codex(0, "UserMessage", content=said("Fix it")), "Fix it"),
        (codex(1, "CommandExecution", command=["sh", "-c", "make"], aggregated_output="ok"), "$ make"),
        (codex(2, "FileChange", status="completed", changes={"/p/a.py": {}}), "Edited a.py"),
        (codex(3, "AgentMessage", content=said("Fixed.")), "Fixed."),
        (codex(4, "UserMessage", content=said("Спасибо")), "Спасибо"),
    ],
    "opencode": [
        (opencode(0, "user", type="text", text="Fix it"), "Fix it"),
        (
            opencode(
                1,
                "assistant",
                type="tool",
                tool="edit",
                callID="c",
                state={"status": "completed", "input": {"filePath": "/p/a.py"}},
            ),
            "Edited a.py",
        ),
        (opencode(2, "assistant", type="text", text="Fixed.", time={"end": 1}), "Fixed."),
        (opencode(3, "user", type="text", text="Спасибо"), "Спасибо"),
    ],
}


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    return {"HOME": str(tmp_path_factory.mktemp("user"))}


def encoded(row):
    return json.dumps(row).encode()


def read(env, host, lines):
    """For OpenCode, a line is a message and its part."""
    if host == "opencode":
        path = hosts.opencode_database(env)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        with closing(sqlite3.connect(path)) as db, db:
            db.executescript(
                """PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF;
                CREATE TABLE session AS SELECT 's1' id, '/p' directory, NULL parent_id, 0 time_created;
                CREATE TABLE message (id, time_created, data);
                CREATE TABLE part (id, message_id, session_id, time_updated, data)"""
            )
            for number, (message, part) in enumerate(lines):
                db.execute("INSERT INTO message VALUES (?, 0, CAST(? AS TEXT))", (number, message))
                db.execute("INSERT INTO part VALUES (0, ?, 's1', 1, CAST(? AS TEXT))", (number, part))
    else:
        path = (
            hosts.config_folder(host, env) / ("projects/p" if host == "claude" else "sessions") / "s1.jsonl"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"\n".join(lines))
    [stored] = transcripts.find(host, env)
    return stored.read()


def lines_of(host):
    rows = [row for row, _ in SAMPLES[host]]
    return (
        [list(map(encoded, row.values())) for row in rows] if host == "opencode" else list(map(encoded, rows))
    )


def as_the_daemon_reads(host, transcript):
    facts = {name: getattr(transcript, name) for name in ("cwd", "conversation", "branch", "rows")}
    frame = frames.request_frame(1, ImportConversation.method, ImportConversation(host=host, **facts))
    return decoding.decode_call(decoding.decode_request(frame))


def damaged(line):
    return reshaped(json.loads(line)).map(encoded) | spliced(st.just(line), PIECES)


@pytest.mark.parametrize("host", SAMPLES)
@given(data=st.data())
def test_a_damaged_row_costs_only_itself(env, host, data):
    lines = lines_of(host)
    # Only its first row says whose a conversation of Codex's is.
    place = data.draw(st.integers(host == "codex", len(lines) - 1))
    if host == "opencode":
        half = data.draw(st.integers(0, 1))
        lines[place][half] = data.draw(damaged(lines[place][half]))
    else:
        lines[place] = data.draw(damaged(lines[place]))

    call = as_the_daemon_reads(host, read(env, host, lines))

    others = list(
        dict.fromkeys(text for _, text in SAMPLES[host] if text not in (None, SAMPLES[host][place][1]))
    )
    assert [row.text for row in call.rows if row.text in others] == others


@pytest.mark.parametrize(
    ("host", "place", "old", "new", "lost"),
    [
        ("claude", 0, b'"/p"', b"true", "Fix it"),
        ("claude", 4, b'"main"', b'"\\ud800"', "Спасибо"),
        ("claude", 4, b'"s1"', b"null", "Спасибо"),
        ("opencode", 0, b'"user"', b"null", "Fix it"),
        ("opencode", 0, b"{", b"\xff{", "Fix it"),
    ],
)
def test_a_row_that_the_daemon_would_refuse_is_counted_and_left_out(env, host, place, old, new, lost):
    lines = lines_of(host)
    line = lines[place]
    lines[place] = [line[0].replace(old, new), line[1]] if host == "opencode" else line.replace(old, new)
    transcript = read(env, host, lines)
    call = as_the_daemon_reads(host, transcript)
    assert (call.cwd, call.conversation, transcript.unreadable) == ("/p", "s1", 1)
    assert {row.text for row in call.rows} == {text for _, text in SAMPLES[host]} - {lost}


@pytest.mark.parametrize(
    "prompt", [b'{"type": "us', encoded(claude(1, "user", "x" * 1000))], ids=["cut", "long"]
)
def test_an_unreadable_prompt_does_not_take_the_answer_before_it_along(env, monkeypatch, prompt):
    monkeypatch.setattr(transcripts, "_MAX_LINE_BYTES", 300)
    first, second = (encoded(claude(n, "assistant", text)) for n, text in ((0, "One."), (2, "Two.")))
    transcript = read(env, "claude", [first, prompt, second])
    assert ([row.text for row in transcript.rows], transcript.unreadable) == (["One.", "Two."], 1)
