import anyio
import psutil
import pytest

from harness_client import AsyncClient, Client, HarnessError
from harness_protocol.daemon import GetStatus, Ping
from harness_protocol.events import SubscribeEvents
from harness_protocol.projects import VerifyProject
from harness_protocol.runs import RunState, ShowRun, StartRun, WaitForRun
from tests.support.waiting import is_alive, until


def test_the_blocking_client_starts_a_daemon_and_returns_typed_results(world):
    world.project()
    with Client(home=world.home) as client:
        run = client.call(StartRun(cwd=str(world.repo), env=world.env, task="Fix it")).run
        finished = client.call(WaitForRun(run=run.id))
        assert finished.state is RunState.READY_FOR_QA and finished.evidence[0].tree == finished.tree
        with pytest.raises(HarnessError) as error:
            client.call(ShowRun(run="nope"))
        assert error.value.code == "NOT_FOUND" and error.value.hint
        with pytest.raises(HarnessError) as error:
            client.call(StartRun(cwd="/", env={"BIG": "x" * 2**24}, task="t"))
        assert error.value.code == "TOO_LARGE"
        assert client.call(GetStatus()).runs == {"READY_FOR_QA": 1}


def test_a_hung_daemon_does_not_hang_a_call_with_a_deadline(world):
    daemon = world.daemon()
    with world.client() as client:
        daemon.suspend()
        try:
            with pytest.raises(HarnessError) as error:
                client.call(Ping(timeout_s=0))
        finally:
            daemon.resume()
        assert error.value.code == "DEADLINE"
        assert client.call(GetStatus()).pid == daemon.pid


@pytest.mark.anyio
async def test_a_stream_and_a_call_are_not_taken_for_each_other(world):
    with Client(home=world.home) as client:
        with pytest.raises(HarnessError, match="SubscribeEvents is a stream"):
            client.call(SubscribeEvents())
        with pytest.raises(HarnessError, match="Ping is not a stream"):
            list(client.stream(Ping()))
    async with AsyncClient(home=world.home) as client:
        with pytest.raises(HarnessError, match="SubscribeEvents is a stream"):
            await client.call(SubscribeEvents())
        with pytest.raises(HarnessError, match="Ping is not a stream"):
            await client.stream(Ping()).__aenter__()


@pytest.mark.anyio
async def test_tasks_share_an_async_client(world):
    world.project()
    seen, pids = [], []
    async with AsyncClient(home=world.home) as client:

        async def ask():
            pids.append((await client.call(GetStatus())).pid)

        async with anyio.create_task_group() as tasks, client.stream(SubscribeEvents()) as events:
            for _ in range(50):
                tasks.start_soon(ask)
            await client.call(StartRun(cwd=str(world.repo), env=world.env, task="Fix it"))
            async for event in events:
                seen.append(event.payload.get("state"))
                if seen[-1] == "READY_FOR_QA":
                    break
    assert [state for state in seen if state] == ["PLANNED", "IMPLEMENTING", "VERIFYING", "READY_FOR_QA"]
    assert len(pids) == 50 and len(set(pids)) == 1


@pytest.mark.anyio
async def test_cancelling_a_task_cancels_its_work_in_the_daemon(world):
    world.project(check=world.gate("check"))
    async with AsyncClient(home=world.home) as client:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(client.call, VerifyProject(cwd=str(world.repo), env=world.env))
            check = await anyio.to_thread.run_sync(world.reached, "check")
            tasks.cancel_scope.cancel()
        await anyio.to_thread.run_sync(until, lambda: not is_alive(check))
        await anyio.to_thread.run_sync(until, lambda: world.json("status")["slots"]["busy"] == 0)


@pytest.mark.anyio
async def test_a_dead_daemon_fails_every_open_async_call(world):
    async def use_a_dying_daemon():
        async with AsyncClient(home=world.home) as client, client.stream(SubscribeEvents()) as events:
            psutil.Process((await client.call(GetStatus())).pid).kill()
            await anext(events)

    with pytest.raises(HarnessError) as error:
        await use_a_dying_daemon()
    assert error.value.code == "DISCONNECTED"
