"""A whole round with an agent, which reads the project and writes nothing but its response."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio

from harness_protocol.documents import Preflight, Sent
from harness_protocol.errors import HarnessError
from harness_protocol.events import digest
from harness_protocol.memories import Scope
from harness_protocol.repositories import locate
from harnessd.config.project import FILE_NAME
from harnessd.documents.rounds import Rounds
from harnessd.documents.text import lines
from harnessd.documents.text.structure import Document
from harnessd.memory import building
from harnessd.runs.phases import prompts
from harnessd.runs.phases.one_shot_turn import OneShotAgent, OneShotRequest
from harnessd.runs.services import Services
from harnessd.workflow.artifact_markdown import fenced

_MAX_DOCUMENT_CHARS = 150_000
_MAX_QUERY_CHARS = 4000
_TASK = """The user talks to you through the Markdown document {path}. Answer what is new in it. You may read the \
project. Change no file: your final message is your response, and is merged into the document for you."""
_FORMAT = """Respond with patch blocks and nothing else. Your answer goes in this one:

<!-- patch:exchange -->
### Re: TOPIC \u2014 {model}

Your answer, in Markdown.
<!-- /patch:exchange -->

To change another component of the document, add a block with its name. It replaces that component's text, unless the \
component appends or prepends. In `backlog`, keep every open item; mark one [x] if it is done, or [/] if it awaits \
review; and give a new one no id."""


def find_responder(
    services: Services, path: Path, document: Document, agent: str | None, model: str | None
) -> OneShotAgent:
    """The command's choice wins over the document's, and that over the project's. Blocks."""
    catalog = services.catalog(Path(locate(str(path.parent)).root), path.parent)
    own = document.fields.get("agent")
    model = model or (None if agent else document.fields.get("model"))
    return OneShotAgent.find(
        catalog, agent or own, model, "--agent" if agent else str(path) if own else FILE_NAME
    )


async def send(rounds: Rounds, agent: str | None, model: str | None, say: Callable[[str], None]) -> Sent:
    services, path = rounds.document_io.services, rounds.path
    async with services.locks.hold(("send", path)):
        found, seen = await rounds.preflight()
        if found.no_changes:
            return Sent(preflight=found, outcome=None)
        responder = await rounds.document_io.work(lambda: find_responder(services, path, seen, agent, model))
        prompt = _prompt(path, seen, found, responder, await _recalled(services, responder, found))
        root, folder = Path(responder.root), services.folders.state / "documents" / digest(str(path))[:12]
        async with services.workspaces.slot(say):
            ask = OneShotRequest("document", prompt, root, root / ".git", folder, rounds.env)
            response = (await services.one_shot_turns.take(responder, ask, say)).answer
        # The agent has been paid for, so a client that goes away now does not lose its response.
        with anyio.CancelScope(shield=True):
            outcome = await rounds.finalize(response, found.cycle, responder.model)
    return Sent(preflight=found, outcome=outcome)


async def _recalled(services: Services, responder: OneShotAgent, found: Preflight) -> str:
    query, persona = ("\n".join(found.prompts) or found.diff)[:_MAX_QUERY_CHARS], responder.player.persona
    scopes = list(persona.memory if persona else ("project", "personal"))
    with suppress(HarnessError):
        if responder.config.context_tokens and scopes:
            scope: Scope | None = None if scopes[1:] else "personal" if scopes == ["personal"] else "project"
            place = services.known_folders.place(locate(responder.root))
            request = building.ContextRequest(place, query, responder.config.context_tokens, scope=scope)
            return (await services.context_builder.build(request)).text
    return ""


def _prompt(path: Path, seen: Document, found: Preflight, responder: OneShotAgent, recalled: str) -> str:
    text, half = lines.joined(seen.visible), _MAX_DOCUMENT_CHARS // 2
    if len(text) > _MAX_DOCUMENT_CHARS:
        text = f"{text[:half]}\n[The middle is left out. Read the file for it.]\n{text[-half:]}"
    sections = [_TASK.format(path=path), *prompts.role(responder.player.persona)]
    sections += ["# What is remembered of this project", recalled.rstrip()] if recalled else []
    sections += [
        "# The document",
        fenced(text),
        f"# What is new ({found.diff_type})",
        fenced(found.diff[:_MAX_DOCUMENT_CHARS]),
    ]
    sections += ["# The prompts to answer", *map(fenced, found.prompts)] if found.prompts else []
    shape = (
        "Respond in Markdown, with no heading for yourself."
        if seen.is_inline
        else _FORMAT.format(model=responder.model)
    )
    return "\n\n".join([*sections, "# Your response", shape]) + "\n"
