"""Handlers of code.*."""

from harness_protocol import symbols as wire
from harnessd.api.context import Context
from harnessd.memory.symbols.lookup import SymbolLookup


async def outline(context: Context, call: wire.ReadOutline) -> wire.Outline:
    lookup = context.daemon.part(SymbolLookup)
    return await lookup.outline(context.place, call, is_confined=context.requester.is_confined)


async def references(context: Context, call: wire.FindReferences) -> wire.References:
    lookup = context.daemon.part(SymbolLookup)
    return await lookup.references(context.place, call, is_confined=context.requester.is_confined)


HANDLERS = (outline, references)
