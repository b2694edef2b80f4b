"""A scripted model for the real agent programs. It runs in a network namespace, which they then join.

    unshare -rn python scripted_model.py SCRIPTS.json REQUESTS.jsonl WORKTREES

The model keeps no state. The last `[[script:NAME]]` in a user message picks the script, or `NAME@HOST` if
there is one, or `NAME~WORDS` if that message has those words. The number of tool results since then picks the step,
which is one of:

    {"text": ANSWER}   {"shell": COMMAND}   {"write": PATH, "content": TEXT}   {"tool": NAME, "input": ARGUMENTS}
    {"json": OUTPUT}   {"status": HTTP}     {"limit": RESET_TIME}              {"refuse": true}   {"hang": true}
    {"mcp": [SERVER, TOOL], "input": ARGUMENTS}   {"subagent": NAME, "prompt": TEXT}   {"status": HTTP, "error": FIELDS}

It is also a proxy that stands for every host, once `tls.pem` lies beside SCRIPTS.json, and it lists in `visits` there
each request that came that way. Two further ports serve the folder `served`, as a registry or any other server.
"""

import json
import os
import re
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from secrets import token_hex

PORT, REGISTRY_PORT, UNNAMED_PORT = 18080, 18081, 18082
RENEWED = {
    "access_token": "renewed-access",
    "refresh_token": "renewed-refresh",
    "expires_in": 28800,
    "scope": "user:inference",
}
INPUT_TOKENS, OUTPUT_TOKENS, CACHED_TOKENS = 100, 20, 30


def position(body):
    name, prompt, results = None, "", 0
    for message in body.get("messages") or body["input"]:
        results += message.get("role") == "tool" or message.get("type", "").endswith("call_output")
        content = message.get("content") if message.get("role") == "user" else []
        if message.get("type") == "agent_message":
            content = [{"text": part.get("encrypted_content", "")} for part in message["content"]]
        for part in [{"text": content}] if isinstance(content, str) else content:
            results += part.get("type") == "tool_result"
            typed = re.sub(r"(?s)<harness-context>.*?</harness-context>", "", part.get("text", ""))
            if marks := re.findall(r"\[\[script:([\w-]+)\]\]", typed):
                name, prompt, results = marks[-1], typed, 0
    return name, prompt, results


def is_strict(schema):
    """Whether OpenAI's strict mode takes a schema."""
    if "anyOf" in schema:
        return all(map(is_strict, schema["anyOf"]))
    properties = schema.get("properties", {})
    is_closed = schema.get("additionalProperties") is False and set(schema["required"]) == set(properties)
    inner = [*properties.values(), *filter(None, [schema.get("items")])]
    return "type" in schema and (is_closed or "object" not in schema["type"]) and all(map(is_strict, inner))


class Anthropic:
    host = "claude"

    def call(self, step):
        if "mcp" in step:
            return "mcp__{}__{}".format(*step["mcp"]), step["input"]
        if "subagent" in step:
            return "Agent", {
                "subagent_type": step["subagent"],
                "description": "Help",
                "prompt": step["prompt"],
            }
        if "shell" in step:
            return "Bash", {"command": step["shell"]}
        if "write" in step:
            return "Write", {"file_path": step["write"], "content": step["content"]}
        return "StructuredOutput", step["json"]

    def limit(self, resets_at):
        prefix = "anthropic-ratelimit-unified"
        headers = {"status": "rejected", "reset": resets_at, "representative-claim": "five_hour"}
        return {f"{prefix}-{name}": value for name, value in headers.items()}, {"type": "rate_limit_error"}

    def reply(self, text, call, is_refusal):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
        if call:
            block = {"type": "tool_use", "id": f"toolu_{token_hex()}", "name": call[0], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
        usage = {
            "input_tokens": INPUT_TOKENS - CACHED_TOKENS,
            "cache_read_input_tokens": CACHED_TOKENS,
            "output_tokens": 1,
        }
        message = {
            "id": f"msg_{token_hex()}",
            "type": "message",
            "role": "assistant",
            "content": [],
            "usage": usage,
        }
        stop = "refusal" if is_refusal else "tool_use" if call else "end_turn"
        return [
            {"type": "message_start", "message": message | {"model": "claude-sonnet-4-5"}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": stop},
                "usage": {"output_tokens": OUTPUT_TOKENS},
            },
            {"type": "message_stop"},
        ]


class Responses:
    host = "codex"

    def call(self, step):
        if "json" in step:
            return None
        if "mcp" in step:
            return "mcp__{}.{}".format(*step["mcp"]), step["input"]
        if "subagent" in step:
            task = {"agent_type": step["subagent"], "task_name": "help", "message": step["prompt"]}
            return "collaboration.spawn_agent", task | {"fork_turns": "none"}
        command = step.get("shell")
        if "write" in step:
            lines = "".join(f"+{line}\n" for line in step["content"].splitlines())
            command = f"apply_patch <<'END'\n*** Begin Patch\n*** Add File: {step['write']}\n{lines}*** End Patch\nEND\n"
        arguments = {"cmd": command, "yield_time_ms": 30_000}
        # Its default model calls tools from JavaScript.
        return (
            ("exec", f"text(await tools.exec_command({json.dumps(arguments)}))")
            if "js" in step
            else ("exec_command", arguments)
        )

    def limit(self, resets_at):
        headers = {"used-percent": 100, "window-minutes": 300, "reset-at": resets_at}
        error = {"type": "usage_limit_reached", "resets_at": resets_at}
        return {f"x-codex-primary-{name}": value for name, value in headers.items()}, error

    def reply(self, text, call, is_refusal):
        response = {"id": f"resp_{token_hex()}", "created_at": 1, "model": "scripted"}
        if is_refusal:
            return [
                {
                    "type": "response.failed",
                    "response": response | {"error": {"code": "cyber_policy", "message": text}},
                }
            ]
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        if call:
            item = {"type": "function_call", "call_id": f"call_{token_hex(8)}", "name": call[0]}
            item |= (
                {"type": "custom_tool_call", "input": call[1]}
                if call[0] == "exec"
                else {"arguments": json.dumps(call[1])}
            )
            item["namespace"], _, item["name"] = call[0].rpartition(".")
            item["namespace"] = item["namespace"] or None
        item["id"] = f"item_{token_hex(8)}"
        tokens = {
            "input_tokens": INPUT_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
        }
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            {"type": "response.output_item.done", "output_index": 0, "item": item | {"status": "completed"}},
            {
                "type": "response.completed",
                "response": response | {"usage": tokens | {"total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}},
            },
        ]


class Chat:
    host = "opencode"

    def call(self, step):
        if "mcp" in step:
            return "_".join(step["mcp"]), step["input"]
        if "subagent" in step:
            return "task", {
                "subagent_type": step["subagent"],
                "description": "Help",
                "prompt": step["prompt"],
            }
        if "shell" in step:
            return "bash", {"command": step["shell"], "description": "A scripted command"}
        if "write" in step:
            return "write", {"filePath": step["write"], "content": step["content"]}
        return "StructuredOutput", step["json"]

    def limit(self, resets_at):
        return {"retry-after": resets_at - int(time.time())}, {"type": "rate_limit_error"}

    def reply(self, text, call, is_refusal):
        delta = {"content": text}
        if call:
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            delta = {
                "tool_calls": [
                    {"index": 0, "id": f"call_{token_hex(8)}", "type": "function", "function": function}
                ]
            }
        stop = "content_filter" if is_refusal else "tool_calls" if call else "stop"
        usage = {
            "prompt_tokens": INPUT_TOKENS,
            "completion_tokens": OUTPUT_TOKENS,
            "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
        }
        return [
            {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": stop}], "usage": usage},
        ]


DIALECTS = {"messages": Anthropic(), "responses": Responses(), "completions": Chat()}


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, status, text, headers):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"content-length": len(text.encode()), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(text.encode())

    def fail(self, status, headers, error):
        body = {"type": "error", "error": {"message": f"scripted {status}", **error}}
        self.answer(status, json.dumps(body), {"content-type": "application/json", **headers})

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(SCRIPTS.with_name("tls.pem"))
        self.close_connection = True
        self.note_visit(self.path.partition(":")[0])
        with suppress(OSError):
            Model(context.wrap_socket(self.connection, server_side=True), self.client_address, self.server)

    def note_visit(self, host):
        login = self.headers["authorization"] or self.headers["x-api-key"] or ""
        with open(SCRIPTS.with_name("visits"), "a") as visits:
            print(json.dumps([host, self.path, login]), file=visits)

    def do_GET(self):
        if self.path.endswith("/accounts/check"):
            account = {
                "id": "a",
                "workspace_backend_origin": "NO_CONSTRAINT",
                "account_routing_override": "NO_CONSTRAINT",
            }
            return self.answer(200, json.dumps({"accounts": [account]}), {"content-type": "application/json"})
        # This answer has Codex give up WebSockets at once.
        return self.fail(426 if self.headers["upgrade"] else 404, {}, {})

    def do_POST(self):
        data = self.rfile.read(int(self.headers["content-length"]))
        if isinstance(self.connection, ssl.SSLSocket):
            self.note_visit(self.headers["host"])
        if self.path.endswith("/oauth/token"):
            return self.answer(200, json.dumps(RENEWED), {"content-type": "application/json"})
        if not (dialect := DIALECTS.get(self.path.partition("?")[0].rpartition("/")[2])):
            return self.fail(404, {}, {})
        if self.headers["content-encoding"] == "zstd":
            data = subprocess.run(["zstd", "-d"], input=data, capture_output=True, check=True).stdout
        body = json.loads(data)
        wanted = body.get("text", {}).get("format", {})
        if wanted.get("strict") and not is_strict(wanted["schema"]):
            return self.fail(400, {}, {"code": "invalid_json_schema"})
        # A request without tools is for a title or a summary.
        name, prompt, results = (
            position(body) if body.get("tools") or dialect.host == "codex" else (None, "", 0)
        )
        worktree = max(WORKTREES.glob("*"), key=os.path.getmtime, default="")
        scripts = json.loads(SCRIPTS.read_text().replace("$WORKTREE", str(worktree)))
        name = next(
            (key for key in scripts if key.startswith(f"{name}~") and key.partition("~")[2] in prompt), name
        )
        steps = (
            scripts.get(f"{name}@{dialect.host}") or scripts.get(name) or [{"text": "Nothing is scripted."}]
        )
        step = steps[min(results, len(steps) - 1)]
        with open(REQUESTS, "ab", buffering=0) as requests:
            requests.write(json.dumps({"script": name, "host": dialect.host, "body": body}).encode() + b"\n")
        if "hang" in step:
            return self.rfile.read(1)
        if "status" in step:
            return self.fail(
                step["status"], {"retry-after-ms": 1}, {"type": "api_error", **step.get("error", {})}
            )
        if "limit" in step:
            return self.fail(429, *dialect.limit(step["limit"]))
        call = (step["tool"], step["input"]) if "tool" in step else None
        if step.keys() & {"shell", "write", "json", "mcp", "subagent"}:
            call = dialect.call(step)
        text = json.dumps(step["json"]) if "json" in step else step.get("text", "I cannot help with that.")
        events = dialect.reply(text, call, "refuse" in step)
        stream = "".join(
            f"event: {event.get('type', 'message')}\ndata: {json.dumps(event)}\n\n" for event in events
        )
        return self.answer(200, stream, {"content-type": "text/event-stream"})


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this in a network namespace of its own"
    SCRIPTS, REQUESTS, WORKTREES = map(Path, sys.argv[1:])
    subprocess.run(
        ["ip", "link", "set", "lo", "up"], check=True, env={"PATH": "/usr/sbin:/sbin:/usr/bin:/bin"}
    )
    files = partial(Files, directory=SCRIPTS.with_name("served"))
    for port, handler in ((PORT, Model), (REGISTRY_PORT, files), (UNNAMED_PORT, files)):
        threading.Thread(
            target=ThreadingHTTPServer(("127.0.0.1", port), handler).serve_forever, daemon=True
        ).start()
    print("listening", flush=True)
    sys.stdin.read()
