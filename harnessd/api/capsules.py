"""Handlers of capsule.*."""

from harness_protocol import capsules as wire
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.repositories import branch_of
from harnessd.api.context import Context
from harnessd.memory import handoff
from harnessd.memory.capsules import records
from harnessd.memory.capsules.records import ConversationRef
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.quality import distilling
from harnessd.quality.distilling import Distiller
from harnessd.store.transaction import Commit, Reader


async def list_capsules(context: Context, call: wire.ListCapsules) -> wire.Capsules:
    place = context.place

    def read_capsules(db: Reader) -> wire.Capsules:
        if call.thread:
            return wire.Capsules(
                capsules=_versions(db, _require_conversation(db, place, call.thread), call.limit)
            )
        latest = records.latest_conversations(db, project_records.find_id(db, place.project), call.limit)
        return wire.Capsules(capsules=[_versions(db, conversation, 1)[0] for conversation in latest])

    return await context.read_with_files(read_capsules)


async def distill(context: Context, call: wire.DistillCapsule) -> wire.Capsule:
    """Have an agent improve a capsule. A key remembers the version, so that the text is kept in one place only."""
    place = context.place
    conversation = await context.read_with_files(lambda db: _require_conversation(db, place, call.thread))

    async def distill_now(commit: Commit) -> int:
        context.outlet.progress(f"Distilling {conversation.name}.")
        return (await context.daemon.part(Distiller).distill_now(conversation, call, place.root)).version

    version = await context.once(call, int, distill_now)
    stored = await context.read_with_files(lambda db: _versions(db, conversation, 100))
    return next((capsule for capsule in stored if capsule.version == version), stored[0])


def _versions(db: Reader, conversation: ConversationRef, limit: int) -> list[wire.Capsule]:
    """List the stored versions or, if there is none, the capsule that a handoff would store."""
    found = records.versions(db, conversation, limit) or [records.current(db, conversation)]
    found[0].problem = distilling.problem_of(db, conversation.thread)
    return found


def _require_conversation(db: Reader, place: Place, name: str | None) -> ConversationRef:
    project = project_records.find_id(db, place.project)
    if name:
        found = records.find_conversation(db, project, name)
    else:
        found = handoff.find_main_conversation(db, project, branch_of(place.root))
    if found is None:
        message = (
            f"This project has no conversation {name!r}." if name else "This project has no conversation yet."
        )
        raise HarnessError(
            ErrorCode.NOT_FOUND, message, "See `hctl memory capsules`, or run `hctl thread import`."
        )
    return found


HANDLERS = (list_capsules, distill)
