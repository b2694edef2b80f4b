"""A scripted model for the real Claude Code, and the wrapper that runs the two with loopback as their only network.

    unshare -rn python scripted_model.py SCRIPTS.json REQUESTS.jsonl PROGRAM ARGS...

The model keeps no state. The last `[[script:NAME]]` in a user message picks the script, and the number of
tool results since then picks the step. A step is {"text"}, {"tool", "input"} or {"status"}.
"""

import json
import os
import re
import socket
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

INPUT_TOKENS, OUTPUT_TOKENS = 100, 20


def position(messages):
    name, results = None, 0
    for content in (message["content"] for message in messages if message["role"] == "user"):
        for part in [{"text": content}] if isinstance(content, str) else content:
            if part.get("type") == "tool_result":
                results += 1
            elif marks := re.findall(r"\[\[script:([\w-]+)\]\]", part.get("text", "")):
                name, results = marks[-1], 0
    return name, results


def stream(step, model):
    if "tool" in step:
        block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": step["tool"], "input": {}}
        arguments = json.dumps(step["input"]).replace("$WORKTREE", os.getcwd())
        delta, stop = {"type": "input_json_delta", "partial_json": arguments}, "tool_use"
    else:
        block, delta, stop = (
            {"type": "text", "text": ""},
            {"type": "text_delta", "text": step["text"]},
            "end_turn",
        )
    message = {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
    }
    events = [
        {
            "type": "message_start",
            "message": message | {"usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1}},
        },
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, status, text, content_type="application/json"):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path.partition("?")[0] != "/v1/messages":
            return self.answer(404, "{}")
        name, results = position(body["messages"])
        steps = json.loads(Path(sys.argv[1]).read_text()).get(name) if body.get("tools") else None
        step = steps[min(results, len(steps) - 1)] if steps else {"text": "Nothing is scripted."}
        with open(sys.argv[2], "a") as requests:
            requests.write(json.dumps({"script": name, "body": body}) + "\n")
        if "status" in step:
            error = {"type": "error", "error": {"type": "api_error", "message": f"scripted {step['status']}"}}
            return self.answer(step["status"], json.dumps(error))
        return self.answer(200, stream(step, body["model"]), "text/event-stream")


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this in a network namespace of its own"
    subprocess.run(
        ["ip", "link", "set", "lo", "up"], check=True, env={"PATH": "/usr/sbin:/sbin:/usr/bin:/bin"}
    )
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    endpoint = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.server_port}"}
    sys.exit(subprocess.run(sys.argv[3:], env=os.environ | endpoint).returncode)
