"""A bare git remote, with GitHub's and Linear's APIs in front of it, on loopback.

Pages hold two items, so that everything is paged. `faults` has replies to give in place of the real ones.
"""

import hashlib
import json
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

import graphql

from tests.support.waiting import until

TOKEN, KEY = "a-github-token-for-tests", "a-linear-key-for-tests"
REPOSITORY, FORK = "acme/shop", "dev/shop"
PAGE_SIZE = 2
# The request has its effect, and the connection is closed with no reply.
LOST = "lost"
_LISTEN = """import socket, sys
listener = socket.create_server(("127.0.0.1", 0))
socket.send_fds(socket.socket(fileno=0), [b"."], [listener.fileno()])"""
_LINEAR = """
type Query { issue(id: String!): Issue! }
type Mutation {
  issueUpdate(id: String!, input: Update!): Payload!
  attachmentCreate(input: Attachment!): Payload!
}
input Update { stateId: String }
input Attachment { issueId: String!, url: String!, title: String! }
type Payload { success: Boolean!, issue: Issue }
type Issue {
  id: ID!, identifier: String!, title: String!, description: String, url: String!, state: State!, team: Team!
  comments(first: Int, after: String): Comments!
}
type Team { states(first: Int, after: String): States! }
type State { id: ID!, name: String!, type: String!, position: Float! }
type Comment { body: String!, createdAt: String!, user: User }
type User { name: String! }
type Comments { nodes: [Comment!]!, pageInfo: PageInfo! }
type States { nodes: [State!]!, pageInfo: PageInfo! }
type PageInfo { hasNextPage: Boolean!, endCursor: String }
"""
_GITHUB = """
type Query { repository(owner: String!, name: String!): Repository }
type Repository { pullRequest(number: Int!): PullRequest }
type PullRequest { reviewThreads(first: Int, after: String): Threads! }
type Threads { nodes: [Thread], pageInfo: PageInfo! }
type Thread { isResolved: Boolean!, comments(first: Int): Comments! }
type Comments { nodes: [Comment] }
type Comment { fullDatabaseId: String }
type PageInfo { hasNextPage: Boolean!, endCursor: String }
"""
_STATES = {
    "Todo": "unstarted",
    "In Progress": "started",
    "In Review": "started",
    "Ready for QA": "started",
    "Done": "completed",
    "Canceled": "canceled",
    "Duplicate": "duplicate",
}


class Exchange(NamedTuple):
    method: str
    path: str
    query: dict
    body: dict | None
    status: int
    reply: object
    at: float
    token: str | None = None


class GitHub:
    def __init__(self, world):
        self._world, self._ids = world, count(100)
        self.bare, self.fork = world.folder / "remote.git", world.folder / "fork.git"
        self.issues, self.pulls, self.lists, self.logs = {}, [], {}, {}
        self.schema, self.token = graphql.build_schema(_GITHUB), TOKEN
        # `forbidden` has patterns for the paths that the token may not read.
        self.permissions, self.resolved, self.forbidden = {"member": "write", "dev": "admin"}, set(), []

    def git(self, *args):
        return self._world.git(*args, cwd=self.bare)

    def issue(self, number, title, body, comments=()):
        self.issues[number] = {
            "number": number,
            "title": title,
            "body": body,
            "state": "open",
            "comments": len(comments),
            "html_url": f"https://github.com/{REPOSITORY}/issues/{number}",
            "repository_url": f"https://api.github.com/repos/{REPOSITORY}",
        }
        for text in comments:
            self._add(
                f"issues/{number}/comments", body=text, user={"login": "visitor"}, author_association="NONE"
            )

    def review(self, state, body="", on_lines=(), role="MEMBER", by=None, reply_to=None):
        """Returns the ids of its comments. The pull request's own author is `dev`."""
        path = f"pulls/{self.pulls[-1]['number']}"
        author = {"user": {"login": by or role.lower()}, "author_association": role}
        review_id = next(self._ids)
        thread = {"pull_request_review_id": review_id} | ({"in_reply_to_id": reply_to} if reply_to else {})
        ids = [
            self._add(f"{path}/comments", path=file, line=1, body=text, **thread, **author)
            for file, text in on_lines
        ]
        self._add(f"{path}/reviews", id=review_id, state=state, body=body, **author)
        return ids

    def check(self, name, conclusion, log=""):
        """A workflow run of Actions, with one job."""
        self.logs[job := next(self._ids)] = log
        head, facts = self._described(self.pulls[-1])["head"]["sha"], {"name": name, "conclusion": conclusion}
        output = {"output": {"title": None}, "app": {"slug": "github-actions"}}
        self._add(f"commits/{head}/check-runs", id=job, **facts, **output)
        run = self._add("actions/runs", head_sha=head, **facts)
        self._add(f"actions/runs/{run}/jobs", id=job, **facts)

    def status(self, context, state):
        head = self._described(self.pulls[-1])["head"]["sha"]
        self._add(
            f"commits/{head}/status", context=context, state=state, description=f"{context} says {state}"
        )

    def merge(self, index=-1, *, lands=True, squash=True):
        pull = self._described(self.pulls[index])
        base, head = pull["base"]["ref"], pull["head"]["sha"]
        parents = ["-p", base] if squash else ["-p", base, "-p", head]
        commit = self.git(
            "commit-tree", self.git("merge-tree", "--write-tree", base, head), *parents, "-m", "Squashed"
        )
        self.git("update-ref", f"refs/pull/{pull['number']}/head", head)
        if lands:
            self.git("update-ref", f"refs/heads/{base}", commit)
        self.pulls[index] = pull | {
            "state": "closed",
            "merged_at": "2026-01-01T00:00:00Z",
            "merge_commit_sha": commit,
        }
        return commit

    def shown_files(self, index):
        """The files that a pull request's page would list."""
        pull = self._described(self.pulls[index])
        return self.git("diff", "--name-only", f"{pull['base']['ref']}...{pull['head']['sha']}").split()

    def _add(self, path, /, **fields):
        self.lists.setdefault(path, []).append({"id": next(self._ids), **fields})
        return self.lists[path][-1]["id"]

    def _described(self, pull):
        if pull["state"] == "open":
            ref = f"refs/heads/{pull['head']['ref']}"
            if pull["head"]["repo"]["full_name"] == FORK:
                self.git("fetch", "--quiet", str(self.fork), f"+{ref}:refs/pull/{pull['number']}/head")
                ref = f"refs/pull/{pull['number']}/head"
            pull["head"]["sha"] = self.git("rev-parse", ref)
        return pull

    def answer_query(self, body):
        def pull_request(info, number):
            firsts = [
                c["id"] for c in self.lists.get(f"pulls/{number}/comments", []) if "in_reply_to_id" not in c
            ]
            threads = [
                {
                    "isResolved": first in self.resolved,
                    "comments": {"nodes": [{"fullDatabaseId": str(first)}]},
                }
                for first in firsts
            ]
            return {"reviewThreads": _connection(threads)}

        root = {"repository": {"pullRequest": pull_request}}
        return 200, graphql.graphql_sync(
            self.schema, body["query"], root, variable_values=body["variables"]
        ).formatted

    def answer(self, method, path, query, body):
        if any(re.search(pattern, path) for pattern in self.forbidden):
            return 403, {"message": "Resource not accessible by personal access token"}
        if path == "/graphql":
            return self.answer_query(body)
        if not (path := path.removeprefix(f"/repos/{REPOSITORY}/")) or path.startswith("/"):
            return 404, {"message": "Not Found"}
        match method, *path.split("/"):
            case "GET" | "PATCH", "issues", number if int(number) in self.issues:
                self.issues[int(number)] |= body or {}
                return 200, self.issues[int(number)]
            case "GET", "pulls":
                wanted = query["head"], query.get("state", "open")
                pulls = [
                    each
                    for each in self.pulls
                    if wanted in ((each["head"]["label"], s) for s in ("all", each["state"]))
                ]
                return 200, [self._described(each) for each in reversed(pulls)]
            case "POST", "pulls":
                return self._open(body)
            case "GET" | "PATCH", "pulls", number:
                pull = next(each for each in self.pulls if each["number"] == int(number))
                pull |= {key: body[key] for key in ("title", "body") if key in (body or {})}
                if "base" in (body or {}):
                    pull["base"]["ref"] = body["base"]
                return 200, self._described(pull)
            case "GET", "actions", "jobs", job, "logs":
                return 302, f"/logs/{job}"
            case "GET", "collaborators", login, "permission":
                return 200, {"permission": self.permissions.get(login, "read")}
            case "GET", "actions", "runs":
                return 200, [run for run in self.lists.get(path, []) if run["head_sha"] == query["head_sha"]]
            case "GET", "actions", "runs", _, "jobs":
                return 200, self.lists[path]
            case "GET", _, _, "comments" | "reviews" | "check-runs" | "status":
                return 200, self.lists.get(path, [])
        return 404, {"message": "Not Found"}

    def _open(self, body):
        owner, _, branch = body["head"].rpartition(":")
        head = {
            "label": f"{owner or 'acme'}:{branch}",
            "ref": branch,
            "repo": {"full_name": f"{owner or 'acme'}/shop"},
        }
        if not self.git("branch", "--list", body["base"]):
            error = {"resource": "PullRequest", "field": "base", "code": "invalid"}
            return 422, {"message": "Validation Failed", "errors": [error]}
        if any((each["head"]["label"], each["state"]) == (head["label"], "open") for each in self.pulls):
            error = {"resource": "PullRequest", "code": "custom", "message": "A pull request already exists."}
            return 422, {"message": "Validation Failed", "errors": [error]}
        number = 50 + len(self.pulls)
        self.pulls.append(
            {
                "number": number,
                "html_url": f"https://github.com/{REPOSITORY}/pull/{number}",
                "state": "open",
                "title": body["title"],
                "user": {"login": "dev"},
                "body": body["body"],
                "head": head,
                "base": {"ref": body["base"], "sha": self.git("rev-parse", body["base"])},
                "merged_at": None,
                "merge_commit_sha": None,
            }
        )
        return 201, self._described(self.pulls[-1])


class Linear:
    def __init__(self):
        self.schema = graphql.build_schema(_LINEAR)
        self.states = [
            {"id": f"state-{place}", "name": name, "type": kind, "position": place}
            for place, (name, kind) in enumerate(_STATES.items())
        ]
        self.moves, self.attachments, self.invalid, self._issue = [], {}, [], {}

    def issue(self, key, title, description, comments=()):
        nodes = [
            {"body": text, "createdAt": f"2026-01-{day:02}", "user": None}
            for day, text in enumerate(comments, 1)
        ]
        self._issue = {
            "id": "the-issues-uuid",
            "identifier": key,
            "title": title,
            "description": description,
            "url": f"https://linear.app/acme/issue/{key}/a-slug",
            "state": self.states[0],
            "comments": _connection(nodes[::-1]),
            "team": {"states": _connection(self.states[::-1])},
        }

    def move_by_hand(self, name):
        self._issue["state"] = next(state for state in self.states if state["name"] == name)

    def answer(self, body):
        root = {"issue": self._find, "issueUpdate": self._update, "attachmentCreate": self._attach}
        result = graphql.graphql_sync(self.schema, body["query"], root, variable_values=body["variables"])
        self.invalid += [error.message for error in result.errors or [] if not error.path]
        return 200, result.formatted

    def _find(self, info, **given):
        if given["id"] not in (self._issue.get("id"), self._issue.get("identifier")):
            raise graphql.GraphQLError("Entity not found: Issue", extensions={"type": "invalid input"})
        return self._issue

    def _update(self, info, **given):
        issue = self._find(info, **given)
        issue["state"] = next(state for state in self.states if state["id"] == given["input"]["stateId"])
        self.moves.append(issue["state"]["name"])
        return {"success": True, "issue": issue}

    def _attach(self, info, **given):
        self._find(info, id=given["input"]["issueId"])
        self.attachments[given["input"]["url"]] = given["input"]["title"]
        return {"success": True}


def _connection(nodes):
    def page(info, first=50, after=None):
        end = int(after or 0) + min(first, PAGE_SIZE)
        return {
            "nodes": nodes[int(after or 0) : end],
            "pageInfo": {"hasNextPage": end < len(nodes), "endCursor": str(end)},
        }

    return page


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle_one(self):
        remotes, url = self.server, urlsplit(self.path)
        length = int(self.headers.get("content-length", 0))
        body, query = json.loads(self.rfile.read(length)) if length else None, dict(parse_qsl(url.query))
        if self.command == "GET" and re.search(r"/pulls/\d+$", url.path):
            remotes.begin_poll()
        with remotes.lock:
            fault = remotes.take_fault(f"{self.command} {url.path} {json.dumps(body)}")
            status, reply, headers = fault if fault and fault != LOST else self._answer(url.path, query, body)
            content = reply.encode() if isinstance(reply, str) else json.dumps(reply).encode()
            if status == 200 and self.command == "GET":
                headers["etag"] = f'"{hashlib.sha256(content + repr(headers).encode()).hexdigest()}"'
                if self.headers.get("if-none-match") == headers["etag"]:
                    status, content = 304, b""
            remotes.exchanges.append(
                Exchange(
                    self.command,
                    url.path,
                    query,
                    body,
                    status,
                    reply,
                    time.time(),
                    self.headers.get("authorization"),
                )
            )
        with suppress(ConnectionError):
            if fault != LOST:
                self.send_response(status)
                for name, value in {"content-length": len(content), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

    do_GET = do_POST = do_PATCH = handle_one  # noqa: N815

    def _answer(self, path, query, body):
        remotes, token = self.server, self.headers.get("authorization")
        if path == "/linear/graphql":
            refusal = {"message": "Authentication required", "extensions": {"type": "authentication error"}}
            return *(remotes.linear.answer(body) if token == KEY else (401, {"errors": [refusal]})), {}
        if path.startswith("/logs/"):
            return 200, remotes.github.logs[int(path.removeprefix("/logs/"))], {}
        if token != f"Bearer {remotes.github.token}" or not self.headers.get("x-github-api-version"):
            return 401, {"message": "Bad credentials"}, {}
        status, reply = remotes.github.answer(self.command, re.sub("^/api(/v3)?", "", path), query, body)
        if status == 302:
            return status, "", {"location": remotes.url + reply}
        if not isinstance(reply, list):
            return status, reply, {}
        page = int(query.get("page", 1))
        items = reply[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
        link = f'<{remotes.url}{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        wrappers = {"check-runs": "check_runs", "status": "statuses", "runs": "workflow_runs", "jobs": "jobs"}
        wrapper = wrappers.get(path.rpartition("/")[2])
        return (
            status,
            {wrapper: items} if wrapper else items,
            {"link": link} if page * PAGE_SIZE < len(reply) else {},
        )


class Remotes(ThreadingHTTPServer):
    """It listens wherever the world's programs run, which may be a network namespace."""

    def __init__(self, world):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        ours, theirs = socket.socketpair()
        with ours, theirs, self.socket:
            subprocess.run([*world.prefix, sys.executable, "-IS", "-c", _LISTEN], stdin=theirs, check=True)
            self.socket = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}"
        self.github, self.linear, self.lock = GitHub(world), Linear(), threading.RLock()
        self.exchanges, self.faults, self._world = [], [], world
        self._pauses = []
        world.env |= {"GH_TOKEN": TOKEN, "LINEAR_API_KEY": KEY}
        # Nothing here uses TLS, and loading the usual certificates would take most of each poll's time.
        world.env["SSL_CERT_DIR"] = str(world.scratch)
        world.settings(
            f'[remotes]\ngithub_api = "{self.url}"\nlinear_api = "{self.url}/linear/graphql"\npoll = "0.2s"'
        )
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def adopt(self, url=f"git@github.com:{REPOSITORY}.git"):
        """Give the world's repository a remote whose URL reads as GitHub's."""
        world = self._world
        world.git("clone", "--quiet", "--bare", ".", str(self.github.bare))
        world.git("config", f"url.{self.github.bare}.insteadOf", url)
        world.git("remote", "add", "origin", url)
        return world

    def adopt_fork(self):
        """Make the world's repository the clone of a fork: `origin` is the fork, and `upstream` the original."""
        world, url = self.adopt(), f"git@github.com:{FORK}.git"
        world.git("remote", "rename", "origin", "upstream")
        world.git("remote", "set-url", "--push", "upstream", "no_push")
        world.git("clone", "--quiet", "--bare", ".", str(self.github.fork))
        world.git("config", f"url.{self.github.fork}.insteadOf", url)
        world.git("remote", "add", "origin", url)

    @contextmanager
    def between_polls(self):
        """Hold the daemon's next poll at its first request, so that it sees all that changes meanwhile.

        A poll is several requests, and `lock` alone would let it read the checks before and the reviews after.
        """
        begun, resumed = threading.Event(), threading.Event()
        self._pauses.append((begun, resumed))
        try:
            until(begun.is_set, "the next poll")
            with self.lock:
                yield
        finally:
            resumed.set()

    def begin_poll(self):
        while self._pauses:
            begun, resumed = self._pauses.pop()
            begun.set()
            resumed.wait()

    def take_fault(self, request):
        """Each is a pattern for the method, path and body, and then LOST, or a status, a body and headers."""
        found = next((fault for fault in self.faults if re.search(fault[0], request)), None)
        if found:
            self.faults.remove(found)
        return found and (LOST if found[1] == LOST else found[1:])

    def sent(self, method, pattern):
        return [each for each in self.exchanges if each.method == method and re.search(pattern, each.path)]

    def close(self):
        self.shutdown()
        self.server_close()
        assert self.linear.invalid == []
