"""Adds exchanges to the golden conversation, just before its last one, which stops the daemon.

python -m tools.record_frames project.list '{"cwd": "/home/dev/project"}' [METHOD PARAMS]...
"""

import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from tests.protocol.test_golden import FOLDER, SENT, stage
from tests.support.wire import Wire
from tests.support.world import World


def main() -> None:
    """Replay the conversation against a scratch daemon, send the new requests, and record their answers."""
    first_id = max(SENT) + 1
    added = [
        {"jsonrpc": "2.0", "id": first_id + place, "method": method, "params": json.loads(params)}
        for place, (method, params) in enumerate(zip(sys.argv[1::2], sys.argv[2::2], strict=True))
    ]
    lines = (FOLDER / "frames.jsonl").read_text().splitlines()
    with tempfile.TemporaryDirectory() as folder, closing(World(Path(folder).resolve())) as world:
        places = stage(world) | {"/home/dev/.harnessd": str(world.home)}
        with Wire(world.home, hello=False) as wire:
            for request in list(SENT.values())[:-1]:
                _send(wire, request, places)
            for request in added:
                answer = json.dumps({"daemon": _send(wire, request, places) | {"id": request["id"]}})
                for golden_path, path in places.items():
                    answer = answer.replace(path, golden_path)
                lines[-2:-2] = [json.dumps({"client": request}), answer]
                print(answer)
    (FOLDER / "frames.jsonl").write_text("\n".join(lines) + "\n")


def _send(wire: Wire, request: dict[str, Any], places: dict[str, str]) -> dict[str, Any]:
    """Send a request, with the recorded paths replaced by the scratch daemon's."""
    params = json.dumps(request["params"])
    for golden_path, path in places.items():
        params = params.replace(f'"{golden_path}', f'"{path}')
    return wire.call(request["method"], **json.loads(params))


if __name__ == "__main__":
    main()
