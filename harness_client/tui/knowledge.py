"""The tabs about what agents know: memory, and their definitions."""

from collections.abc import Mapping
from typing import get_args

from textual.app import ComposeResult
from textual.widgets import Input

from harness_client.cli.context import describe_account, describe_reasons
from harness_client.cli.output import first_line, format_fields, join_nonempty, safe, styled
from harness_client.cli.search import describe_hit
from harness_client.tui.panel import Panel, PanelContext
from harness_protocol.recall import BuildContext, Found, Search
from harness_protocol.registry import Definition, Kind, ListDefinitions

_BUDGET_TOKENS = 2000
_CONTEXT = "the context"


class MemoryPanel(Panel):
    """The tab that searches the project, and explains each hit and the context that an agent would get."""

    TITLE = "Memory"
    EMPTY = "Press / to search this project's memories, conversations and code. `hctl source add .` indexes the code."
    FED_BY = ()
    BINDINGS = [("slash", "type", "Search"), ("escape", "leave", "Leave the box")]

    def __init__(self, context: PanelContext) -> None:
        super().__init__(context)
        self._box = Input(placeholder="Search, then Enter", max_length=1000)
        self._query = ""
        self._found: Found | None = None

    def compose(self) -> ComposeResult:
        yield self._box
        yield from super().compose()

    def action_type(self) -> None:
        self._box.focus()

    def action_leave(self) -> None:
        self.page.focus()

    def on_input_submitted(self, message: Input.Submitted) -> None:
        self._query = message.value.strip()
        self.set_page("Searching..." if self._query else self.EMPTY)
        self.activate()

    async def rows(self) -> Mapping[str, str]:
        if not self._query:
            return {}
        self._found = await self.connection.call(Search(cwd=self.context.cwd, query=self._query, limit=20))
        hits = {
            str(place): f"{styled(f'{hit.kind:<8}', 'cyan')}{first_line(' '.join(hit.text.split()), 200)}"
            for place, hit in enumerate(self._found.hits)
        }
        nothing = "" if hits else "Nothing was found. "
        return hits | {_CONTEXT: styled(f"{nothing}What an agent would be given for this, and why", dim=True)}

    async def show(self, key: str) -> None:
        if key == _CONTEXT:
            await self._show_context()
        else:
            self._show_hit(int(key))

    async def _show_context(self) -> None:
        request = BuildContext(cwd=self.context.cwd, query=self._query, budget_tokens=_BUDGET_TOKENS)
        built = await self.connection.call(request)
        parts = [safe(describe_account(built, _BUDGET_TOKENS)), describe_reasons(built), safe(built.text)]
        self.set_page(join_nonempty("\n\n", parts), "Context")

    def _show_hit(self, index: int) -> None:
        found = self._found
        assert found, "a hit is listed only after a search"
        hit = found.hits[index]
        if hit.similarity is None:
            meaning = f"not used: {found.degraded or 'the embedder is off'}"
        else:
            meaning = f"similarity {hit.similarity:.2f}"
        why = [
            ("Rank", f"{index + 1} of {len(found.hits)}, with the score {hit.score:.3f}"),
            (
                "Words",
                f"match with the strength {hit.coverage:.2f} of 1, in which common ones count for little",
            ),
            ("Meaning", safe(meaning)),
            ("Not yet used", safe("; ".join(f"{gap.kind}: {gap.reason}" for gap in found.pending))),
        ]
        self.set_page(f"{format_fields(why)}\n\n{describe_hit(hit, set(), full=True)}", "Why it was found")


class AgentsPanel(Panel):
    """The tab that lists the definitions of agents and skills."""

    TITLE = "Agents"
    EMPTY = "There are no agents or skills. Add one in a shell: hctl agent add NAME"
    FED_BY = ()

    async def rows(self) -> Mapping[str, str]:
        known: dict[str, Definition] = {}
        for kind in get_args(Kind):
            listed = await self.connection.call(ListDefinitions(cwd=self.context.cwd, kind=kind))
            known |= {f"{kind} {definition.name}": definition for definition in listed.definitions}
        self._known = known
        rows = {}
        for key, definition in known.items():
            summary = first_line(definition.description, 200)
            if definition.problem:
                summary = styled("cannot be used", "red")
            rows[key] = f"{styled(definition.kind, 'cyan')}  {safe(definition.name):<16}{summary}"
        return rows

    async def show(self, key: str) -> None:
        found = self._known[key]
        scope = found.scope
        if found.shadows:
            scope += f", hiding: {', '.join(found.shadows)}"
        facts = [
            ("Problem", styled(safe(found.problem), "red") if found.problem else None),
            ("Use it for", safe(found.description)),
            ("Scope", scope),
            ("Version", safe(found.version or found.digest[:12])),
            ("Files", safe("\n".join([found.path, *found.attachments]))),
        ]
        self.set_page(
            f"{format_fields(facts)}\n\nGive it to your own agents in a shell: hctl {found.kind} sync",
            safe(found.name),
        )
