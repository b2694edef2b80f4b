"""Linear's GraphQL API."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.remotes import Issue
from harnessd.adapters.remotes import http
from harnessd.adapters.remotes.http import Http, HttpReply
from harnessd.config import project, toml_file
from harnessd.delivery.remotes import RateLimited, RemoteUnavailable, Stage
from harnessd.workflow.contract import Ticket

T = TypeVar("T")

MAX_PAGES = 30
_OPEN_TYPES = ("triage", "backlog", "unstarted", "started")
_KEY_FIX = "Set LINEAR_API_KEY to a personal API key."
_PAGE = "pageInfo { hasNextPage endCursor }"
_ISSUE = """query($id: String!) {
    it: issue(id: $id) { id identifier title description url state { id name type position } } }"""
_COMMENTS = f"""query($id: String!, $after: String) {{ it: issue(id: $id) {{
    it: comments(first: 100, after: $after) {{ nodes {{ body createdAt user {{ name }} }} {_PAGE} }} }} }}"""
_STATES = f"""query($id: String!, $after: String) {{ it: issue(id: $id) {{ it: team {{
    it: states(first: 100, after: $after) {{ nodes {{ id name type position }} {_PAGE} }} }} }} }}"""
_MOVE = """mutation($id: String!, $state: String!) {
    it: issueUpdate(id: $id, input: { stateId: $state }) { it: issue { it: state { id name type position } } } }"""
_LINK = """mutation($id: String!, $url: String!, $title: String!) {
    it: attachmentCreate(input: { issueId: $id, url: $url, title: $title }) { it: success } }"""


class _State(Struct):
    id: str
    name: str
    type: str
    position: float


class _Issue(Struct):
    id: str
    identifier: str
    title: str
    description: str | None
    url: str
    state: _State


class _Comment(Struct, rename="camel"):
    body: str
    created_at: str
    user: dict[str, str] | None


class _PageInfo(Struct, rename="camel"):
    has_next_page: bool
    end_cursor: str | None


class _Page(Struct, Generic[T], rename="camel"):
    nodes: list[T]
    page_info: _PageInfo


class _Error(Struct):
    message: str = ""
    extensions: dict[str, Any] = {}


class _Answer(Struct):
    data: Any = None
    errors: list[_Error] = []


class Linear:
    """The `Tracker` for Linear."""

    def __init__(self, client: Http, api: str) -> None:
        self._client = client
        self._api = api

    async def ticket(self, key: str, states: project.LinearConfig) -> Ticket:
        issue = await self._ask(_ISSUE, _Issue, id=key)
        found = await self._all_nodes(_COMMENTS, _Page[_Comment], issue.id)
        comments = []
        for comment in sorted(found, key=lambda comment: comment.created_at):
            author = (comment.user or {}).get("name", "An integration")
            comments.append(f"{author} commented:\n{comment.body}")
        chosen = _choose_states(await self._all_nodes(_STATES, _Page[_State], issue.id), states)
        warnings = []
        if issue.state.type not in _OPEN_TYPES:
            warnings.append(f"{issue.identifier} is {issue.state.name}")
        if "qa" not in chosen:
            warnings.append(
                "Its team has no state for QA; name one with qa_state under [linear] in harness.toml"
            )
        return Ticket(
            issue=Issue(tracker="linear", key=issue.identifier, title=issue.title, url=issue.url),
            id=issue.id,
            text="\n\n".join(filter(None, [issue.title, issue.description, *comments])),
            states=chosen,
            warnings=warnings,
        )

    async def move(self, ticket: Ticket, stage: Stage) -> str | None:
        if stage not in ticket.states:
            return None
        state = (await self._ask(_ISSUE, _Issue, id=ticket.id)).state
        # A failure in production reopens a completed issue. A cancelled or duplicate one is left as it is.
        if state.id != ticket.states[stage] and state.type in (*_OPEN_TYPES, "completed"):
            state = await self._ask(_MOVE, _State, id=ticket.id, state=ticket.states[stage])
        return state.name

    async def link(self, ticket: Ticket, url: str, title: str) -> None:
        """Attach a URL. That can be repeated, since Linear keeps one attachment for each."""
        if not await self._ask(_LINK, bool, id=ticket.id, url=url, title=title):
            raise RemoteUnavailable("Linear did not attach the link.")

    async def _all_nodes(self, query: str, shape: type[_Page[T]], issue_id: str) -> list[T]:
        nodes, after = [], None
        for _ in range(MAX_PAGES):
            page = await self._ask(query, shape, id=issue_id, after=after)
            nodes += page.nodes
            after = page.page_info.end_cursor
            if not (page.page_info.has_next_page and after):
                break
        return nodes

    async def _ask(self, query: str, shape: type[T], **variables: str | None) -> T:
        """Send a query, and return what its innermost alias `it` holds."""
        data = _data_of(await self._client.send("POST", self._api, {"query": query, "variables": variables}))
        while isinstance(data, dict) and "it" in data:
            data = data["it"]
        return self._client.decoded(msgspec.json.encode(data), shape)


def _data_of(reply: HttpReply) -> Any:
    """Return a reply's data, or raise its error. Errors can come with the status 200, and a rate limit with 400."""
    answer = _Answer()
    with suppress(msgspec.DecodeError):
        answer = msgspec.json.decode(reply.body, type=_Answer)
    if reply.status == 200 and not answer.errors:
        return answer.data
    error = answer.errors[0] if answer.errors else _Error()
    kind = f"{error.extensions.get('code')} {error.extensions.get('type')}".lower()
    if reply.status == 429 or "ratelimited" in kind:
        resets_ms = [
            reply.number(f"x-ratelimit-{budget}-reset") or 0
            for budget in ("requests", "endpoint-requests", "complexity")
            if reply.number(f"x-ratelimit-{budget}-remaining") == 0
        ]
        after_s = reply.number("retry-after")
        if after_s is not None:
            raise RateLimited(after_s=after_s)
        raise RateLimited(until=max(resets_ms, default=0) / 1000 or None)
    reason = str(error.extensions.get("userPresentableMessage") or error.message or f"HTTP {reply.status}")
    message = f"Linear answered: {reason[:500].rstrip('.')}."
    if reply.status >= 500 or "internal" in kind or "timeout" in kind:
        raise RemoteUnavailable(message)
    if reply.status in (401, 403) or "authentication" in kind or "forbidden" in kind:
        raise HarnessError(ErrorCode.FORBIDDEN, message, _KEY_FIX)
    is_absent = "not found" in error.message.lower()
    raise HarnessError(
        ErrorCode.NOT_FOUND if is_absent else ErrorCode.CONFLICT,
        message,
        "Check the issue, and the key's workspace.",
    )


def _choose_states(states: list[_State], names: project.LinearConfig) -> dict[str, str]:
    """Choose the id of the team's state for each stage: the one that harness.toml names, or else the usual one."""
    states = sorted(states, key=lambda state: state.position)
    started = [state for state in states if state.type == "started"]
    testing = [state for word in ("qa", "test", "review") for state in started if word in state.name.lower()]
    defaults = {
        "working": [state for state in started if state not in testing],
        "qa": testing,
        "done": [state for state in states if state.type == "completed"],
    }
    chosen: dict[str, str] = {}
    for stage, candidates in defaults.items():
        name = getattr(names, f"{stage}_state")
        if name:
            candidates = [state for state in states if state.name.casefold() == name.strip().casefold()]
            if not candidates:
                raise HarnessError(
                    ErrorCode.INVALID_CONFIG,
                    f"{project.FILE_NAME}: `linear.{stage}_state` is {name!r}, but the issue's team has no such state.",
                    toml_file.did_you_mean(name, [state.name for state in states]),
                )
        if candidates:
            chosen[stage] = candidates[0].id
    return chosen


@asynccontextmanager
async def open_linear(api: str, env: Mapping[str, str]) -> AsyncIterator[Linear]:
    key = env.get("LINEAR_API_KEY", "").strip()
    if not key:
        raise HarnessError(ErrorCode.FORBIDDEN, "There is no key for Linear.", _KEY_FIX)
    # A personal key goes without `Bearer`.
    async with http.connect("Linear", key, {}) as client:
        yield Linear(client, api)
