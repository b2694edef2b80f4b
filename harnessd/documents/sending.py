"""Does a whole round with an agent, which reads the project and writes nothing but its response."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio import to_thread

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
from harnessd.memory.building import ContextBuilder
from harnessd.projects.project_records import KnownFolders
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.phases import prompts
from harnessd.runs.phases.one_shot_turn import OneShotAgent, OneShotRequest, OneShotTurns
from harnessd.workflow.artifact_markdown import fenced
from harnessd.workspace.instructions import ProjectFiles
from harnessd.workspace.workspaces import Workspaces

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
    catalogs: Catalogs, path: Path, document: Document, agent: str | None, model: str | None
) -> OneShotAgent:
    """Choose the agent that answers: the command's, else the document's, else the project's. Does blocking I/O."""
    catalog = catalogs.of(Path(locate(str(path.parent)).root), path.parent)
    if agent:
        return OneShotAgent.find(catalog, agent, model, "--agent")
    agent = document.fields.get("agent")
    named_in = str(path) if agent else FILE_NAME
    return OneShotAgent.find(catalog, agent, model or document.fields.get("model"), named_in)


@dataclass(frozen=True)
class DocumentSender:
    """Carries out `hctl doc send`, and each round of `hctl doc watch`."""

    catalogs: Catalogs
    known_folders: KnownFolders
    context_builder: ContextBuilder
    workspaces: Workspaces
    one_shot_turns: OneShotTurns

    async def send(
        self, rounds: Rounds, agent: str | None, model: str | None, say: Callable[[str], None]
    ) -> Sent:
        """Have an agent answer what is new in a document, if anything is."""
        path = rounds.path
        document_io = rounds.document_io
        # Not the document's own lock, which is free while the agent thinks.
        async with document_io.locks.hold(("send", path)):
            preflight, seen = await rounds.preflight()
            if preflight.no_changes:
                return Sent(preflight=preflight, outcome=None)
            responder = await document_io.on_worker(
                lambda: find_responder(self.catalogs, path, seen, agent, model)
            )
            prompt = _prompt(path, seen, preflight, responder, await self._recall(responder, preflight))
            root = Path(responder.root)
            git_dir = Path((await to_thread.run_sync(locate, responder.root)).git_dir or root / ".git")
            folder = self.workspaces.folders.state / "documents" / digest(str(path))[:12]
            async with self.workspaces.slot(say):
                request = OneShotRequest(
                    "document", prompt, root, git_dir, folder, rounds.env, project_files=ProjectFiles([root])
                )
                result = await self.one_shot_turns.take(responder, request, say)
            # The agent has been paid for, so a client that goes away now does not lose its response.
            with anyio.CancelScope(shield=True):
                outcome = await rounds.finalize(result.answer, preflight.cycle, responder.model)
        return Sent(preflight=preflight, outcome=outcome)

    async def _recall(self, responder: OneShotAgent, preflight: Preflight) -> str:
        """Return the memories that bear on the prompts. The round goes on without them if that fails."""
        persona = responder.resolved.persona
        scopes = list(persona.memory) if persona else ["project", "personal"]
        budget = responder.config.context_tokens
        if not budget or not scopes:
            return ""
        scope: Scope | None = None
        if len(scopes) == 1:
            scope = "personal" if scopes[0] == "personal" else "project"
        query = ("\n".join(preflight.prompts) or preflight.diff)[:_MAX_QUERY_CHARS]
        try:
            place = await to_thread.run_sync(lambda: self.known_folders.place(locate(responder.root)))
            context = await self.context_builder.build(
                building.ContextRequest(
                    place, query, budget, scope=scope, host=responder.resolved.program.host
                )
            )
        except HarnessError:
            return ""
        return context.text


def _prompt(path: Path, seen: Document, preflight: Preflight, responder: OneShotAgent, recalled: str) -> str:
    text = lines.joined(seen.visible)
    if len(text) > _MAX_DOCUMENT_CHARS:
        half = _MAX_DOCUMENT_CHARS // 2
        text = f"{text[:half]}\n[The middle is left out. Read the file for it.]\n{text[-half:]}"
    sections = [_TASK.format(path=path), *prompts.role(responder.resolved.persona)]
    if recalled:
        sections += ["# What is remembered of this project", recalled.rstrip()]
    sections += ["# The document", fenced(text)]
    sections += [f"# What is new ({preflight.diff_type})", fenced(preflight.diff[:_MAX_DOCUMENT_CHARS])]
    if preflight.prompts:
        sections += ["# The prompts to answer", *map(fenced, preflight.prompts)]
    sections.append("# Your response")
    if seen.is_inline:
        sections.append("Respond in Markdown, with no heading for yourself.")
    else:
        sections.append(_FORMAT.format(model=responder.model))
    return "\n\n".join(sections) + "\n"
