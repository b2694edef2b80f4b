from itertools import islice

import pytest

from harness_client import HarnessError
from harness_protocol.daemon import Ping
from harness_protocol.events import SubscribeEvents, first_broken_link
from harness_protocol.runs import ReadLogs
from harnessd.api.events import MAX_LAG_EVENTS
from harnessd.store import events
from tests.support.wire import Wire, code


def emit(embedded, count):
    def append_all(db):
        for _ in range(count):
            events.append(db, events.Scope(), "test.noise", None, summary="x" * 500)

    embedded.write(append_all)


def test_a_subscriber_gets_history_then_news_and_resumes_from_its_cursor(world, embedded):
    emit(embedded, 250)
    with world.client() as client:
        stream = client.stream(SubscribeEvents())
        seen = [event.id for event in islice(stream, 250)]
        emit(embedded, 2)
        client.call(Ping())
        seen.append(next(stream).id)
        stream.close()
        emit(embedded, 3)
        seen += [event.id for event in client.stream(SubscribeEvents(after=seen[-1], follow=False))]
        assert seen == list(range(1, 256))
        assert [event.id for event in client.stream(SubscribeEvents(last=2, follow=False))] == [254, 255]


def test_a_cursor_from_another_database_is_refused(world, embedded):
    with world.client() as client, pytest.raises(HarnessError) as refusal:
        next(client.stream(SubscribeEvents(after=10)))
    assert refusal.value.code == "NOT_FOUND"


def test_a_subscriber_that_stops_reading_is_told_and_dropped(world, embedded):
    with Wire(world.home) as stalled, Wire(world.home) as other:
        stalled.send(1, "events.subscribe")
        total = 0
        while 'code="LAGGED"' not in other.call("metrics")["result"]["text"]:
            assert total < 20 * MAX_LAG_EVENTS
            emit(embedded, 500)
            total += 500
        received = []
        while "error" not in (frame := stalled.read()):
            received.append(frame["params"]["item"]["id"])
        assert code(frame) == "LAGGED" and frame["error"]["data"]["cursor"] == received[-1] < total

        stalled.send(2, "events.subscribe", after=received[-1], follow=False)
        while "result" not in (frame := stalled.read()):
            received.append(frame["params"]["item"]["id"])
    assert received == list(range(1, total + 1))


def test_streams_on_one_connection_are_bounded(world, embedded):
    with Wire(world.home) as wire:
        for number in range(65):
            wire.send(number, "events.subscribe")
        reply = wire.read()
    assert (reply["id"], code(reply)) == (64, "BUSY")


def test_logs_resume_from_a_cursor(world):
    run = world.project(agent="seq 30000; echo fixed > value.txt", check="echo checked é").run()
    with world.client() as client:
        whole = list(client.stream(ReadLogs(run=run["id"])))
        rest = list(client.stream(ReadLogs(run=run["id"], after=whole[0].cursor)))
    assert rest == whole[1:]
    assert (
        "".join(piece.text for piece in whole if "base" not in piece.log)
        == "".join(f"{n}\n" for n in range(1, 30001)) + "checked é\n"
    )


def test_the_hash_chain_shows_tampering_and_allows_erasure(world):
    run = world.project().run()
    with world.client() as client:
        chain = list(client.stream(SubscribeEvents(run=run["id"], follow=False)))
    assert first_broken_link(chain) is None
    assert first_broken_link(chain[:2] + chain[3:]) is chain[3]
    chain[4].payload["summary"] = "forged"
    assert first_broken_link(chain) is chain[4]

    world.hctl("daemon", "stop")
    for statement in ("DELETE FROM events", "UPDATE events SET actor = 'someone'"):
        with pytest.raises(Exception, match="append-only"):
            world.sql(statement)
    world.sql("UPDATE events SET payload = NULL WHERE id = 1")
    assert world.json("events", "--verify")["intact"]
    world.hctl("daemon", "stop")
    world.sql("UPDATE events SET payload = NULL, actor = 'someone' WHERE id = 3")
    assert world.json("events", "--verify", status=1)["broken_at"] == 3
