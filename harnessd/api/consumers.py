"""Handlers of consumer.*."""

from functools import partial

from harness_protocol import consumers as wire
from harnessd.api.context import Context
from harnessd.bridge import consumers
from harnessd.bridge.forwarding import Bridge
from harnessd.store.transaction import Reader

# These are stored, so none is a credential.
_KEPT_VARIABLES = ("PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR")


async def add(context: Context, call: wire.AddConsumer) -> wire.Consumer:
    """Register a command that is to be given the events of this project, or of all."""
    git_dir = None
    if call.only_this_project:
        checkout = await context.daemon.interactive.run(context.daemon.git_runner.at(call.cwd).locate)
        git_dir = str(checkout.git_dir)
    spec = consumers.ConsumerSpec(
        command=call.command,
        cwd=call.cwd,
        env={name: call.env[name] for name in _KEPT_VARIABLES if name in call.env},
        types=[pattern.strip().lower() for pattern in call.types],
        git_dir=git_dir,
        tries=call.tries,
        limit_s=call.limit_s,
    )
    write = partial(consumers.add, name=call.name, spec=spec, after=call.after)
    return await context.write_once(call, wire.Consumer, write)


async def ls(context: Context, call: wire.ListConsumers) -> wire.Consumers:
    def describe(db: Reader) -> wire.Consumers:
        return wire.Consumers(consumers=[consumers.describe(db, record) for record in consumers.all_of(db)])

    return await context.daemon.store.read(describe)


async def remove(context: Context, call: wire.RemoveConsumer) -> wire.Consumer:
    removed = await context.write_once(call, wire.Consumer, partial(consumers.remove, name=call.name))
    context.daemon.part(Bridge).stop_forwarding(removed.name)
    return removed


async def resume(context: Context, call: wire.ResumeConsumer) -> wire.Consumer:
    write = partial(consumers.resume, name=call.name, after=call.after, dead_letters=call.dead_letters)
    return await context.write_once(call, wire.Consumer, write)


async def dead_letters(context: Context, call: wire.ListDeadLetters) -> wire.DeadLetters:
    read = partial(consumers.dead_letters, name=call.name, after=call.after, limit=call.limit)
    return wire.DeadLetters(dead_letters=await context.daemon.store.read(read))


HANDLERS = (add, ls, remove, resume, dead_letters)
