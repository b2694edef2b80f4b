"""The tabs about what agents know: memory, and their definitions."""

from collections.abc import Mapping
from typing import get_args

from textual.app import ComposeResult
from textual.widgets import Input

from harness_client.cli.context import describe_account, describe_reasons
from harness_client.cli.output import fields, first_line, safe, styled
from harness_client.cli.search import describe_hit
from harness_client.tui.panel import Panel, Setting
from harness_protocol.recall import BuildContext, Found, Search
from harness_protocol.registry import Definition, Kind, ListDefinitions

_BUDGET_TOKENS = 2000
_CONTEXT = "the context"


class Memory(Panel):
    TITLE = "Memory"
    EMPTY = "Press / to search this project's memories, conversations and code. `hctl source add .` indexes the code."
    FED_BY = ()
    BINDINGS = [("slash", "type", "Search"), ("escape", "leave", "Leave the box")]

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._box, self._query = Input(placeholder="Search, then Enter", max_length=1000), ""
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
        self.put("Searching..." if self._query else self.EMPTY)
        self.enter()

    async def rows(self) -> Mapping[str, str]:
        if not self._query:
            return {}
        self._found = await self.link.call(Search(cwd=self.setting.cwd, query=self._query, limit=20))
        hits = {
            str(place): f"{styled(f'{hit.kind:<8}', 'cyan')}{first_line(' '.join(hit.text.split()), 200)}"
            for place, hit in enumerate(self._found.hits)
        }
        nothing = "" if hits else "Nothing was found. "
        return hits | {_CONTEXT: styled(f"{nothing}What an agent would be given for this, and why", dim=True)}

    async def show(self, key: str) -> None:
        assert self._found
        if key == _CONTEXT:
            built = await self.link.call(
                BuildContext(cwd=self.setting.cwd, query=self._query, budget_tokens=_BUDGET_TOKENS)
            )
            parts = [safe(describe_account(built, _BUDGET_TOKENS)), describe_reasons(built), safe(built.text)]
            return self.put("\n\n".join(filter(None, parts)), "Context")
        found, hit = self._found, self._found.hits[int(key)]
        meaning = (
            found.degraded or "the embedder is off"
            if hit.similarity is None
            else f"similarity {hit.similarity:.2f}"
        )
        why = [
            ("Rank", f"{int(key) + 1} of {len(found.hits)}, with the score {hit.score:.3f}"),
            (
                "Words",
                f"match with the strength {hit.coverage:.2f} of 1, in which common ones count for little",
            ),
            ("Meaning", safe(f"not used: {meaning}" if hit.similarity is None else meaning)),
            ("Not yet used", safe("; ".join(f"{each.kind}: {each.reason}" for each in found.pending))),
        ]
        return self.put(f"{fields(why)}\n\n{describe_hit(hit, set(), True)}", "Why it was found")


class Agents(Panel):
    TITLE = "Agents"
    EMPTY = "There are no agents or skills. Add one in a shell: hctl agent add NAME"
    FED_BY = ()

    async def rows(self) -> Mapping[str, str]:
        self._known: dict[str, Definition] = {
            f"{kind} {each.name}": each
            for kind in get_args(Kind)
            for each in (await self.link.call(ListDefinitions(cwd=self.setting.cwd, kind=kind))).definitions
        }
        return {
            key: f"{styled(each.kind, 'cyan')}  {safe(each.name):<16}"
            + (styled("cannot be used", "red") if each.problem else first_line(each.description, 200))
            for key, each in self._known.items()
        }

    async def show(self, key: str) -> None:
        found = self._known[key]
        facts = [
            ("Problem", styled(safe(found.problem), "red") if found.problem else None),
            ("Use it for", safe(found.description)),
            ("Scope", found.scope + (f", hiding: {', '.join(found.shadows)}" if found.shadows else "")),
            ("Version", safe(found.version or found.digest[:12])),
            ("Files", safe("\n".join([found.path, *found.attachments]))),
        ]
        self.put(
            f"{fields(facts)}\n\nGive it to your own agents in a shell: hctl {found.kind} sync",
            safe(found.name),
        )
