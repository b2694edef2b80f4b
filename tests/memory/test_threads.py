import itertools
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from harness_client import HarnessError
from harness_protocol.threads import (
    AbortTurn,
    AppendMessage,
    CommitTurn,
    ForkThread,
    PrepareTurn,
    ReadThread,
    RetryTurn,
    ToolCall,
)
from tests.support.recall import Recall
from tests.support.tiers import thorough_except
from tests.support.waiting import until
from tests.support.wire import Wire, code
from tests.support.world import FIX
from tools.generate import ROOT


def test_appends_from_many_clients_are_gapless_and_verbatim(recall):
    def write(client):
        return [(recall.say(f" {client}.{n}\r\n\t\0é "), f" {client}.{n}\r\n\t\0é ") for n in range(15)]

    with ThreadPoolExecutor(8) as pool:
        written = dict(itertools.chain(*pool.map(write, range(8))))
    assert recall.read() == [written[seq] for seq in range(1, 121)]
    page = recall.call(ReadThread, thread="t", after=100, limit=5)
    assert ([message.seq for message in page.messages], page.more) == ([101, 102, 103, 104, 105], True)
    assert recall.read("never used") == []


def test_a_key_makes_an_append_happen_once_in_its_project(recall):
    params = {"cwd": recall.cwd, "thread": "t", "role": "user", "text": "once", "key": "k"}
    with Wire(recall.world.home) as wire:
        for number in range(3):
            wire.send(number, "thread.append", **params | {"text": "other"} if number == 2 else params)
        replies = {reply["id"]: reply for reply in (wire.read() for _ in range(3))}
    assert replies[0]["result"] == replies[1]["result"] == {"seq": 1} and code(replies[2]) == "CONFLICT"
    recall.world.kill_daemon()
    recall.world.hctl("status")
    assert recall.at(recall.world.repo / "sub").say("once", key="k") == 1 and recall.read() == ["once"]
    assert recall.at(recall.world.scratch).say("other", key="k") == 1


def test_a_client_that_stops_sending_still_hears_of_its_append(recall):
    with Wire(recall.world.home) as wire:
        wire.send(1, "thread.append", cwd=recall.cwd, thread="t", role="user", text="last words")
        wire.socket.shutdown(1)
        assert wire.read()["result"] == {"seq": 1}


@pytest.mark.parametrize("kills", thorough_except(3, [3, 50]))
def test_no_acknowledged_append_is_lost_to_sigkill(world, kills):
    world.settings("")
    world.commit({"a": ""})
    acknowledged, numbers, seeded = {}, itertools.count(), random.Random(kills)

    def write(thread):
        with suppress(HarnessError), world.client() as client:
            while True:
                text = f"note{next(numbers)}x"
                seq = client.call(
                    AppendMessage(cwd=str(world.repo), thread=thread, role="user", text=text)
                ).seq
                acknowledged[thread, seq] = text

    for _ in range(kills):
        daemon, goal = world.start_daemon(), len(acknowledged) + seeded.randrange(1, 600)
        with ThreadPoolExecutor(4) as pool:
            pool.map(write, "aabc")
            until(lambda goal=goal: len(acknowledged) >= goal)
            daemon.send_signal(signal.SIGKILL)
        daemon.wait()
    world.start_daemon()
    stored = {}
    for thread in "abc":
        messages = world.json("thread", "show", thread)["messages"]
        assert [message["seq"] for message in messages] == list(range(1, len(messages) + 1))
        stored |= {(thread, message["seq"]): message["text"] for message in messages}
    assert acknowledged.items() <= stored.items()
    recall = Recall(world)
    assert recall.wait().indexed == len(stored)
    for text in seeded.sample(sorted(acknowledged.values()), 30):
        assert recall.texts(text)[0] == text


def test_tool_calls_keep_their_ids_and_are_found(recall):
    call = ToolCall(id="call_7", name="read_file", arguments='{"path": "quartz.cfg"}')
    recall.say("", role="assistant", tool_calls=[call], speaker="Ada", at="2026-05-08T15:56:00+02:00")
    recall.say("42", role="tool", tool_call_id="call_7")
    asked, answered = recall.call(ReadThread, thread="t").messages
    assert (asked.tool_calls, asked.speaker, asked.at) == ([call], "Ada", "2026-05-08T13:56:00.000Z")
    assert answered.tool_call_id == "call_7" and recall.hits("quartz")[0].seq == 1
    assert 'tool_call_id="call_7"' in recall.context("", thread="t").text
    with pytest.raises(HarnessError, match="RFC 3339"):
        recall.say("x", at="8 May")


def test_a_fork_sees_its_parent_up_to_there(recall):
    recall.say("one apple", "two apple", "three apple")
    recall.world.hctl("thread", "fork", "t", "child", "--seq", "2")
    assert recall.say("child apple", thread="child") == 3 and recall.say("four apple") == 4
    recall.call(ForkThread, thread="child", name="grandchild", seq=1)
    assert recall.say("last apple", thread="grandchild") == 2
    for _ in ("in the overlay", "in the index"):
        for thread, seen in {"child": ["one", "two", "child"], "grandchild": ["one", "last"]}.items():
            texts = [f"{word} apple" for word in seen]
            assert recall.read(thread) == texts and sorted(recall.texts("apple", thread=thread)) == sorted(
                texts
            )
        assert recall.wait(thread="grandchild").indexed == 2
        recall.wait()
    assert (
        "ends at seq 4" in recall.world.error("thread", "fork", "t", "x", "--seq", "9", status=2)["message"]
    )
    assert recall.world.error("thread", "fork", "t", "child")["code"] == "CONFLICT"
    assert "t#2" in recall.world.hctl("thread", "ls").stdout


def test_pages_of_huge_messages_fit_a_frame(recall):
    recall.say("a" * 9_000_000, "b" * 9_000_000)
    assert recall.call(ReadThread, thread="t").more
    assert [m["text"][0] for m in recall.world.json("thread", "show", "t")["messages"]] == ["a", "b"]


def test_a_turn_records_its_prompt_and_its_answer_once(recall):
    recall.remember("The staging port is 8443")
    recall.say("Earlier words")
    prepared = recall.call(PrepareTurn, thread="t", text="Which staging port?", budget_tokens=900, key="p")
    text, turn = prepared.context.text, prepared.turn.id
    assert "8443" in text and "Earlier words" in text and "Which staging" not in text
    again = recall.call(PrepareTurn, thread="t", text="Which staging port?", budget_tokens=900, key="p")
    smaller = recall.call(RetryTurn, turn=turn, budget_tokens=10)
    assert (again.turn.id, smaller.turn.attempt, smaller.context.text) == (turn, 2, "")
    assert recall.call(CommitTurn, turn=turn, text="8443") == recall.call(CommitTurn, turn=turn, text="8443")
    other = recall.call(PrepareTurn, thread="t", text="And prod?", budget_tokens=900).turn.id
    assert recall.call(AbortTurn, turn=other).state == "aborted"
    for method, params in [
        (CommitTurn, {"turn": turn, "text": "80"}),
        (CommitTurn, {"turn": other, "text": "late"}),
        (RetryTurn, {"turn": other}),
        (AbortTurn, {"turn": turn}),
    ]:
        with pytest.raises(HarnessError, match="already"):
            recall.call(method, **params)
    with pytest.raises(HarnessError, match="no turn"):
        recall.at(recall.world.scratch).call(AbortTurn, turn=other)
    assert recall.read() == ["Earlier words", "Which staging port?", "8443", "And prod?"]


def test_the_example_of_a_turn_runs(recall):
    world = recall.world
    done = subprocess.run(
        [sys.executable, ROOT / "examples/chat.py"],
        input="hello\nagain\n",
        cwd=world.repo,
        env=world.env,
        capture_output=True,
        text=True,
    )
    assert [text[:5] for text in recall.read("chat")] == ["hello", "I was", "again", "I was"], done.stderr


@pytest.mark.thorough
def test_an_append_through_mcp_is_audited(recall, world):
    recall.say("The folder is known from now on, so an append could be batched.")
    with Wire(world.home, hello=False) as wire:
        wire.call("hello", protocol=1, client="mcp")
        reply = wire.call("thread.append", cwd=str(world.repo), thread="t", role="user", text="From a model")
    assert reply["result"]["seq"] == 2
    audit = [event["payload"]["method"] for event in world.events() if event["type"] == "mcp.called"]
    assert audit == ["thread.append"]


@pytest.mark.thorough
def test_an_append_by_a_run_shows_in_its_timeline(world):
    append = "Client().call(AppendMessage(cwd=os.getcwd(), thread='t', role='user', text='Noted'))"
    imports = (
        "import os; from harness_client import Client; from harness_protocol.threads import AppendMessage"
    )
    run = world.project(agent=f'{sys.executable} -c "{imports}; {append}" && {FIX}').run()
    uses = [
        event["payload"]["summary"] for event in world.events(run["id"]) if event["type"] == "memory.used"
    ]
    assert uses == ["thread.append"]
