import json
import socket

import pytest

from harness_protocol.methods import METHODS
from harnessd.api.handlers import HANDLERS
from tests.support.wire import Wire, code
from tests.support.world import FIX


def test_every_declared_method_is_served_and_advertised(world, embedded):
    with Wire(world.home, hello=False) as wire:
        welcome = wire.call("hello", protocol=1, client="x")["result"]
    assert welcome["protocol"] == 1 and set(welcome["capabilities"]) == set(METHODS)
    assert {call.method for call in HANDLERS} == set(METHODS) - {"hello", "request.cancel"}


def test_hello_comes_first(world, embedded):
    with Wire(world.home, hello=False) as wire:
        assert code(wire.call("ping")) == "HELLO_REQUIRED"
        wire.send(1, "hello", protocol=1, client="eager")
        wire.send(2, "ping")
        assert [wire.read()["id"], wire.read()] == [1, {"jsonrpc": "2.0", "id": 2, "result": {}}]


def test_another_protocol_gets_a_typed_error_and_the_daemon_stays(world):
    before = world.json("status")["pid"]
    with Wire(world.home, hello=False) as wire:
        reply = wire.call("hello", protocol=99, client="future", new_field=True)
    assert code(reply) == "UNSUPPORTED_PROTOCOL" and reply["error"]["data"]["supported"] == [1]
    assert world.json("status")["pid"] == before


def request(params, method="ping"):
    return b'{"jsonrpc":"2.0","id":7,"method":"%s","params":%s}' % (method.encode(), params)


BAD_FRAMES = {
    "not JSON": (b"{nope", "PARSE_ERROR", None),
    "cut short": (request(b"{}")[:-5], "PARSE_ERROR", None),
    "not UTF-8": (b'{"jsonrpc":"2.0","id":7,"method":"\xff\xfe"}', "PARSE_ERROR", 7),
    "a batch": (b"[" + request(b"{}") + b"]", "INVALID_REQUEST", None),
    "a number": (b"42", "INVALID_REQUEST", None),
    "no method": (b'{"jsonrpc":"2.0","id":7}', "INVALID_REQUEST", 7),
    "another version": (b'{"jsonrpc":"1.0","id":7,"method":"ping"}', "INVALID_REQUEST", 7),
    "an object for an id": (b'{"jsonrpc":"2.0","id":{},"method":"ping"}', "INVALID_REQUEST", None),
    "a huge id": (b'{"jsonrpc":"2.0","id":"%s","method":"ping"}' % (b"i" * 9999), "INVALID_REQUEST", None),
    "an unknown method": (request(b"{}", "nope"), "METHOD_NOT_FOUND", 7),
    "an unknown field": (request(b'{"dry_run":true}'), "INVALID_PARAMS", 7),
    "a list of params": (request(b"[]"), "INVALID_PARAMS", 7),
    "a relative cwd": (request(b'{"cwd":"."}', "run.list"), "INVALID_PARAMS", 7),
    "a NUL in a path": (request(b'{"cwd":"/a\\u0000"}', "run.list"), "INVALID_PARAMS", 7),
    "a huge number": (request(b'{"after":%d}' % 10**30, "events.subscribe"), "INVALID_PARAMS", 7),
    "a huge task": (
        request(b'{"cwd":"/","env":{},"task":"%s"}' % (b"x" * 200_001), "run.start"),
        "TOO_LARGE",
        7,
    ),
    "deep lists": (request(b"[" * 200_000 + b"]" * 200_000), "PARSE_ERROR", None),
    "deep objects": (request(b'{"a":' * 200_000 + b"1" + b"}" * 200_000), "PARSE_ERROR", None),
    "oversized": (request(b'"%s"' % (b"x" * 17 * 2**20)), "TOO_LARGE", None),
}


def test_bad_frames_get_typed_errors_while_everyone_goes_on(world):
    world.hctl("status")
    with Wire(world.home) as offender, Wire(world.home) as bystander:
        for name, (frame, expected, request_id) in BAD_FRAMES.items():
            offender.socket.sendall(frame[: len(frame) // 2])
            assert bystander.call("ping")["result"] == {}
            offender.socket.sendall(frame[len(frame) // 2 :] + b"\n")
            reply = offender.read()
            assert (name, code(reply), reply["id"]) == (name, expected, request_id)
            assert offender.call("ping")["result"] == {}


def test_a_frame_of_exactly_the_limit_is_accepted(world, embedded):
    frame = request(b"{}")
    with Wire(world.home) as wire:
        wire.socket.sendall(frame.ljust(16 * 2**20) + b"\n")
        assert wire.read()["result"] == {}


def test_a_client_may_type_crlf_and_close_its_input_like_nc(world, embedded):
    with Wire(world.home, hello=False) as wire:
        hello = request(b'{"protocol":1,"client":"nc"}', "hello")
        wire.socket.sendall(
            hello + b'\r\n\r\n{"jsonrpc":"2.0","method":"ping"}\n{"jsonrpc":"2.0","id":8,"method":"status"}'
        )
        wire.socket.shutdown(socket.SHUT_WR)
        assert [reply["id"] for reply in iter(wire.read, None)] == [7, 8]


def test_requests_overlap_and_can_be_cancelled_or_time_out(world):
    run = world.project(agent=f"{world.gate('turn')}; {FIX}").run("--detach")
    with Wire(world.home) as wire:
        for request_id in ("cancelled", "patient"):
            wire.send(request_id, "run.wait", run=run["id"])
        assert code(wire.call("run.wait", run=run["id"], timeout_s=0.05)) == "DEADLINE"
        wire.send("patient", "ping")
        assert code(wire.read()) == "INVALID_REQUEST"
        wire.send("cancel", "request.cancel", id="cancelled")
        replies = {reply["id"]: reply for reply in (wire.read(), wire.read())}
        assert code(replies["cancelled"]) == "CANCELLED" and replies["cancel"]["result"] == {}
        world.open("turn")
        reply = wire.read()
        assert (reply["id"], reply["result"]["state"]) == ("patient", "READY_FOR_QA")


def test_a_flood_of_pipelined_requests_is_all_answered(world, embedded):
    with Wire(world.home) as wire:
        for number in range(1500):
            wire.socket.sendall(
                json.dumps({"jsonrpc": "2.0", "id": number, "method": "ping"}).encode() + b"\n"
            )
        assert {wire.read()["id"] for _ in range(1500)} == set(range(1500))


@pytest.fixture
def start(world):
    world.project().hctl("status")
    return {"cwd": str(world.repo), "env": world.env, "task": "Fix it", "key": "once"}


def test_a_key_makes_one_run_of_simultaneous_and_later_requests(world, start):
    with Wire(world.home) as wire:
        for number in range(5):
            wire.send(number, "run.start", **start)
        ids = {wire.read()["result"]["run"]["id"] for _ in range(5)}
    world.kill_daemon()
    [run] = world.json("ls")["runs"]
    with Wire(world.home) as wire:
        again = wire.call("run.start", **start | {"timeout_s": 60, "env": {}})
        assert ids == {run["id"], again["result"]["run"]["id"]}
        assert code(wire.call("run.start", **start | {"task": "Something else"})) == "CONFLICT"
    assert world.events(run["id"])[0]["idempotency_key"] == "once"


def test_a_key_is_scoped_to_its_project_and_method(world, start):
    world.git("clone", "--quiet", str(world.repo), str(world.folder / "other"))
    with Wire(world.home) as wire:
        first = wire.call("run.start", **start)["result"]["run"]["id"]
        second = wire.call("run.start", **start | {"cwd": str(world.folder / "other")})["result"]["run"]["id"]
        cancelled = wire.call("run.cancel", cwd=start["cwd"], key="once")["result"]
    assert first != second and (cancelled["id"], cancelled["state"]) == (first, "CANCELLED")
