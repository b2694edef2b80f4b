"""A user of memory, and a stand-in for an embedding server."""

import json
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness_protocol.memories import AddMemory
from harness_protocol.recall import AddSource, BuildContext, Search, WaitForIndex
from harness_protocol.threads import AppendMessage, ReadThread

DIMENSIONS = 100
SYNONYMS = {"automobile": "car", "vehicle": "car", "bill": "invoice"}


class Recall:
    """One project of the world's daemon, through the Python client."""

    def __init__(self, world, cwd=None):
        self.world, self.cwd = world, str(cwd or world.repo)

    def at(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        return Recall(self.world, folder)

    def call(self, method, **params):
        with self.world.client() as client:
            return client.call(method(**{"cwd": self.cwd, "timeout_s": 100, **params}))

    def say(self, *texts, thread="t", role="user", **params):
        with self.world.client() as client:
            calls = (
                AppendMessage(cwd=self.cwd, thread=thread, role=role, text=text, **params) for text in texts
            )
            return [client.call(call).seq for call in calls][-1]

    def read(self, thread="t", **params):
        return [message.text for message in self.call(ReadThread, thread=thread, **params).messages]

    def remember(self, text, **params):
        return self.call(AddMemory, text=text, **params)

    def add_source(self, path=None):
        return self.call(AddSource, path=str(path or self.cwd))

    def wait(self, level="indexed", **params):
        return self.call(WaitForIndex, level=level, **params)

    def hits(self, query, **params):
        return self.call(Search, query=query, **params).hits

    def texts(self, query, **params):
        return [hit.text for hit in self.hits(query, **params)]

    def context(self, query, budget=4000, **params):
        return self.call(BuildContext, query=query, budget_tokens=budget, **params)


def vector_of(text):
    """Words in common, or their synonyms, make vectors alike."""
    vector = [0.0] * DIMENSIONS
    for word in re.findall(r"\w{3,}", text.lower()):
        for salt in range(4):
            code = zlib.crc32(f"{SYNONYMS.get(word, word)}{'!' * salt}".encode())
            vector[code % DIMENSIONS] += 1 if code & 1 << 20 else -1
    return vector


class Endpoint(ThreadingHTTPServer):
    """It answers with `status`, and holds a text that has `hold` in it until `released` is set."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status, self.texts, self.keys, self.hold = 200, [], set(), None
        self.holding, self.released = threading.Event(), threading.Event()
        self.settings = f'embedder = "http://127.0.0.1:{self.server_port}/v1"\n[embedding]\nmodel = "words"\n'

    def handle_error(self, *_):
        """A daemon that has been killed hangs up."""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        assert (self.path, body["model"]) == ("/v1/embeddings", "words")
        server.texts += body["input"]
        server.keys.add(self.headers["authorization"])
        if server.hold and server.hold in " ".join(body["input"]):
            server.holding.set()
            server.released.wait()
        data = [{"index": index, "embedding": vector_of(text)} for index, text in enumerate(body["input"])]
        self.send_response(server.status)
        self.end_headers()
        self.wfile.write(json.dumps({"data": data[::-1]}).encode())
