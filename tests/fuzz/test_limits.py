"""The refusals of docs/configuration.md#limits that have no test beside their feature."""

import json
import os
import re
from contextlib import suppress

import anyio
import httpx
import pytest
from anyio.abc import SocketAttribute
from msgspec import inspect

from harness_client import spool
from harness_client.cli import files
from harness_client.hosts import permissions, setup_plan
from harness_client.hosts.installation import Options
from harness_protocol.documents import AttachEditor, ReplyFromEditor
from harness_protocol.errors import HarnessError
from harness_protocol.frames import request_frame
from harness_protocol.methods import METHODS
from harness_protocol.paths import Places
from harnessd.adapters.models.endpoint import EndpointEmbedder
from harnessd.adapters.remotes.http import Http
from harnessd.config.detection.findings import text_of
from harnessd.config.project import Check, load_config
from harnessd.config.settings import Embedding
from harnessd.delivery import exports
from harnessd.delivery.remotes import RemoteUnavailable
from harnessd.execution import outputs, reports
from harnessd.execution.junit import BadReport
from harnessd.memory import anchors, sources
from harnessd.memory.index import files as source_files
from harnessd.policy.acts import AgentFolders, Operation
from harnessd.policy.analysis import OperationAnalyzer
from harnessd.quality import launching, manifests
from harnessd.registry.definitions import read_agent, read_skill
from harnessd.server import decoding, listener, session
from harnessd.store import writer
from harnessd.work.pools import Pool
from harnessd.workflow import artifact_kinds, artifact_validation
from tests.support.wire import Wire, code
from tools.generate import ROOT

MIB = 1024 * 1024
HEAD = "---\ndescription: Careful\n---\nGo slowly.\n"
CRITERION = '[criteria.c%d]\nrun = "true"\n'
EVAL = 'version = 1\nagent = "script"\nrepetitions = %d\n' + CRITERION % 0
TASK = '[tasks.t%d]\nprompt = "Fix it"\n'


def sized(path, size, start=""):
    """Sparse, so that it costs nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(start)
    os.truncate(path, size)
    return path


def bounds(shape, place=lambda value: value):
    """Each limit on a length, with params that are just over it."""
    match shape:
        case inspect.Metadata():
            yield from bounds(shape.type, place)
        case inspect.UnionType():
            for each in shape.types:
                yield from bounds(each, place)
        case inspect.StructType():
            for field in shape.fields:
                yield from bounds(field.type, lambda value, name=field.encode_name: place({name: value}))
        case inspect.DictType():
            yield from bounds(shape.value_type, lambda value: place({"key": value}))
        case inspect.StrType() if shape.max_length:
            start = "/" if (shape.pattern or "").startswith("^/") else "0"
            filler = (
                "0:0," * shape.max_length
                if r"\d" in (shape.pattern or "")
                else start * (shape.max_length + 1)
            )
            yield shape.max_length, place(filler[: shape.max_length + 1 + (3 if "," in filler else 0)])
        case inspect.ListType():
            yield from bounds(shape.item_type, lambda value: place([value]))
            if shape.max_length:
                yield shape.max_length, place([least(shape.item_type)] * (shape.max_length + 1))


def least(shape):
    match shape:
        case inspect.Metadata():
            return least(shape.type)
        case inspect.StructType():
            return {field.encode_name: least(field.type) for field in shape.fields if field.required}
        case inspect.UnionType():
            return least(shape.types[0])
        case inspect.LiteralType():
            return shape.values[0]
        case inspect.ListType():
            return [least(shape.item_type)]
        case inspect.DateTimeType():
            return "2026-01-01T00:00:00Z"
        case inspect.StrType() if "{40," in (shape.pattern or ""):
            return "0" * 40
    return {inspect.IntType: 1, inspect.BoolType: False}.get(
        type(shape), "/" if "^/" in str(shape) else "0" * 12
    )


def test_each_field_with_a_limit_is_refused_just_past_it_and_the_limit_is_documented():
    pages = "".join(
        (ROOT / "docs" / name).read_text().partition("\n## Limits\n")[2]
        for name in ("configuration.md", "memory.md", "documents.md")
    )
    shapes = dict(zip(METHODS, inspect.multi_type_info(METHODS.values()), strict=True))
    limits = [(method, *each) for method, shape in shapes.items() for each in bounds(shape)]
    assert len(limits) > 200
    for method, most, params in limits:
        with pytest.raises(HarnessError) as refusal:
            decoding.decode_call(decoding.decode_request(request_frame(1, method, params)))
        assert refusal.value.code == "TOO_LARGE", refusal.value
        assert f"at most {most:,} " in refusal.value.message and next(iter(params)) in refusal.value.message
        assert re.search(rf" {most:,}(?![\d,])", pages), f"{refusal.value} Say so in the docs."


@pytest.mark.thorough
def test_the_daemon_refuses_what_is_past_a_limit_and_goes_on(world, embedded, monkeypatch):
    world.project(files={"a/x": "", "b/x": "", "eval.toml": EVAL % 1 + TASK % 0})
    world.write({".harness/skills/long/SKILL.md": HEAD + "x" * 40_000})
    monkeypatch.setattr(sources, "MAX_SOURCES", 0)
    monkeypatch.setattr(launching, "MAX_RUNNING", 0)
    monkeypatch.setattr(exports, "_MAX_EVENTS", 3)
    env = world.env

    with Wire(world.home) as wire:

        def call(method, **params):
            return wire.call(method, cwd=str(world.repo), **params)

        def refused(method, words, expected="TOO_LARGE", **params):
            reply = call(method, **params)
            assert code(reply) == expected and words in reply["error"]["message"], reply

        refused("thread.append", "15.9 MiB", thread="t", role="user", text="." * (16 * MIB - 8000))
        call("thread.append", thread="f0", role="user", text="." * 20_001)
        refused("memory.promote", "20,000", thread="f0", seq=1)
        assert all("result" in call("thread.fork", thread=f"f{n}", name=f"f{n + 1}") for n in range(100))
        refused("thread.fork", "100 deep", thread="f100", name="f101")
        refused("context.build", "2000000", "INVALID_PARAMS", query="q", budget_tokens=2_000_001)
        refused("source.add", "0 sources", path=str(world.repo))
        assert all(
            "result" in call("consumer.add", name=f"c{n}", command=["true"], types=["eval.*"])
            for n in range(16)
        )
        refused("consumer.add", "16 consumers", name="more", command=["true"])
        refused("eval.start", "evals are running", "BUSY", manifest=str(world.repo / "eval.toml"), env=env)
        refused("proposal.draft", "40,000", skill="long", env=env)
        refused("run.start", "environment", task="Fix it", env=env | {"BIG": "x" * 4 * MIB})

        with monkeypatch.context() as full:
            full.setattr(Pool, "is_full", True)
            full.setattr(embedded.daemon.slots, "_max_waiting", 0)
            refused("run.start", "queue is full", "BUSY", task="Fix it", env=env)

        world.agent("echo fixed > value.txt; head -c 2200000 /dev/zero | tr '\\0' x > large")
        call("run.start", task="Fix it", env=env)
        assert call("run.wait")["result"]["state"] == "READY_FOR_QA"
        diff = call("run.diff")["result"]
        assert diff["patch"] is None and len(diff["files"]) == 2
        refused("run.export", "15 MiB or 3 events")
        refused("spec.save", "262,144", name="intent", text=json.dumps({"title": "x" * 262_145}), env=env)
        assert "result" in call("run.revise", text="x" * 150_000, env=env)
        refused("run.revise", "200,000 characters in all", text="y" * 50_001, env=env)

        monkeypatch.setattr(session, "MAX_FRAME_BYTES", 20_000)
        refused("thread.read", "The answer would be over", thread="f0")
        monkeypatch.setattr(listener, "MAX_CONNECTIONS", 1)
        with Wire(world.home, hello=False) as other:
            assert code(other.read()) == "BUSY"
        assert wire.call("ping")["result"] == {}


@pytest.mark.anyio
async def test_a_write_that_would_wait_behind_too_many_is_refused(store, monkeypatch):
    with monkeypatch.context() as full:
        full.setattr(writer, "_MAX_WAITING_WRITES", 0)
        with pytest.raises(HarnessError, match="Too many writes"):
            await store.write(lambda db: 1)
    assert await store.write(lambda db: 1) == 1


@pytest.mark.thorough
def test_a_snapshot_over_its_limit_is_refused_before_it_is_sent(world):
    world.write(
        {"run.json": json.dumps({"format": "harnessd.run", "run": "x" * (15 * MIB + 200)})}, world.scratch
    )
    assert "15 MiB" in world.error("import", str(world.scratch / "run.json"), status=2)["message"]


@pytest.mark.parametrize(
    ("read", "text", "limit"),
    [
        (read_agent, HEAD + "x" * 256 * 1024, "256 KiB"),
        (read_agent, HEAD.replace("Careful", f"Careful\ntools: {'[' * 60}"), "50 deep"),
        (read_agent, HEAD.replace("Careful", f"Careful\nname: {'x' * 65}"), "64"),
        (load_config, f'[checks.{"x" * 65}]\nrun = "true"', "64"),
        (load_config, "# " + "é" * (MIB // 2), "1 MiB"),
        (manifests.load, EVAL % 21 + TASK % 0, "1 to 20"),
        (manifests.load, EVAL % 20 + "".join(TASK % n for n in range(26)), "500"),
        (manifests.load, EVAL % 1 + TASK % 0 + "".join(CRITERION % n for n in range(1, 21)), "20 criteria"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_definition_past_a_limit_is_refused_with_that_limit(tmp_path, read, text, limit):
    (tmp_path / "mine").write_text(text)
    with pytest.raises(HarnessError) as refusal:
        read(tmp_path / "mine")
    assert refusal.value.hint and limit in f"{refusal.value.message} {refusal.value.hint}"


def test_a_config_file_that_never_ends_is_refused(tmp_path):
    (tmp_path / "harness.toml").symlink_to("/dev/zero")
    with pytest.raises(HarnessError, match="over 1 MiB"):
        load_config(tmp_path / "harness.toml")


@pytest.mark.parametrize(("count", "size"), [(200, 1), (2, 4 * MIB)])
def test_a_skill_may_have_so_many_attachments_and_no_more(tmp_path, count, size):
    (tmp_path / "SKILL.md").write_text(HEAD.replace("\n", "\nname: mine\n", 1))
    for number in range(count):
        sized(tmp_path / str(number), size)
    assert len(read_skill(tmp_path).attachments) == count
    sized(tmp_path / "more", 1)
    with pytest.raises(HarnessError, match="over 200 files or 8 MiB"):
        read_skill(tmp_path)


def test_the_huge_files_of_other_programs_are_not_read(tmp_path):
    env = {"HOME": str(tmp_path)}
    sized(tmp_path / ".claude/settings.json", 64 * MIB + 1, "{}")
    with pytest.raises(HarnessError, match="over 16 MiB"):
        permissions.read_claude_rules(env, tmp_path)
    assert "over 64 MiB" in setup_plan.plan("claude", env, Options(False, False)).refusal
    assert text_of(sized(tmp_path / "Makefile", 16 * MIB + 1, "test:\n")) == ""
    assert anchors._read(sized(tmp_path / "app.py", 4 * MIB + 1)) is None


def test_a_command_reads_no_further_than_its_limit():
    with pytest.raises(HarnessError, match="more than 1,000 characters"), open("/dev/zero") as endless:
        files.read(endless, 1000)


def test_a_source_with_too_many_files_is_refused(tmp_path):
    for name in "ab":
        sized(tmp_path / name, 1)
    with pytest.raises(source_files.SourceUnreadable, match="more than 1 files; add smaller folders"):
        source_files.listing(str(tmp_path), ".", "/state", max_files=1)


def test_too_much_of_a_report_fails_its_check(tmp_path, monkeypatch):
    promised = reports.Reports(Check(run="true", reports=["*.xml"]), tmp_path, tmp_path / "none")
    sized(tmp_path / "a.xml", 128 * MIB + 1)
    with pytest.raises(BadReport, match="over 128 MiB"):
        promised.read()
    monkeypatch.setattr(reports, "_MAX_REPORTS", 1)
    sized(tmp_path / "b.xml", 1)
    with pytest.raises(BadReport, match="more than 1 files"):
        promised.read()


def test_too_long_an_answer_of_an_agents_is_refused():
    with pytest.raises(outputs.InvalidOutput, match="over 64 KiB"):
        outputs.validated({}, {"text": "x" * 65_536}, "")
    with pytest.raises(artifact_kinds.Unfit, match="over 200 entries"):
        artifact_validation.accepted(artifact_kinds.PROGRESS, [{"summary": "Done"}] * 201, [], {})


def test_a_full_spool_takes_no_more(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MAX_FILES", 1)
    places, report = (
        Places({"HARNESSD_HOME": str(tmp_path / "state")}),
        {"id": "a", "cwd": str(tmp_path), "text": "Hi"},
    )
    assert spool.keep(places, report)
    with pytest.raises(OSError, match="takes no more"):
        spool.keep(places, report)


@pytest.mark.thorough
def test_a_memory_from_stdin_is_too_long_and_not_wrongly_encoded(world):
    world.project()
    with open(sized(world.scratch / "long", 17 * MIB, "x" + "é" * 8 * MIB)) as long:
        assert "20,000 characters" in world.error("memory", "add", "-", stdin=long, status=2)["message"]


@pytest.mark.thorough
def test_an_editors_buffer_has_the_limit_of_the_file(world, embedded):
    world.project(files={"notes.md": "Hello\n"})
    path = str(world.repo / "notes.md")
    with world.client() as editor, world.client() as replies:
        requests = editor.stream(AttachEditor(path=path))
        assert next(requests).kind == "attached"
        preflight = world.spawn("doc", "preflight", path)
        replies.call(ReplyFromEditor(id=next(requests).id, lines=["x" * 1024] * 4097))
        assert "over 4 MiB" in preflight.communicate()[1] and preflight.returncode == 2


def test_a_command_that_does_too_many_things_is_not_understood(tmp_path):
    analyzer = OperationAnalyzer(AgentFolders(str(tmp_path), "/home/me"), [], [])

    def is_understood(count):
        acts = analyzer.list_acts(Operation("read", ("a",) * count, "."))
        return not any("10,000 things" in str(act) for act in acts)

    assert is_understood(10_000) and not is_understood(10_001)


async def ask_github(url):
    async with httpx.AsyncClient(trust_env=False) as client:
        await Http("GitHub", client).send("GET", url)


async def ask_embedder(url):
    await anyio.to_thread.run_sync(EndpointEmbedder, url, Embedding())


@pytest.mark.anyio
@pytest.mark.parametrize(("ask", "error"), [(ask_github, RemoteUnavailable), (ask_embedder, OSError)])
async def test_a_remote_service_is_read_no_further_than_the_limit(ask, error):
    async def flood(stream):
        with suppress(anyio.BrokenResourceError):
            async with stream:
                await stream.send(b"HTTP/1.1 200 OK\r\n\r\n")
                while True:
                    await stream.send(b"x" * MIB)

    server = await anyio.create_tcp_listener(local_host="127.0.0.1")
    async with server, anyio.create_task_group() as tasks:
        tasks.start_soon(server.serve, flood)
        with pytest.raises(error, match="sent more than 32 MiB"):
            await ask(f"http://127.0.0.1:{server.extra(SocketAttribute.local_port)}")
        tasks.cancel_scope.cancel()
