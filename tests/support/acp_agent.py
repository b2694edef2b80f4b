"""A real executable that speaks ACP, and does what $SCRATCH/NAME.steps says at each prompt that holds a task.

A step is {"shell"}, {"edit"}, {"unasked"} or {"quietly"} with a command or path, or {"cost"}, {"ramble"}, {"error"} or {"stop"}.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

STEM = Path(os.environ["SCRATCH"], sys.argv[1])


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, /, **facts):
    send(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **facts}})


def is_allowed(call):
    options = [{"optionId": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]
    send(id="ask", method="session/request_permission", params={"toolCall": call, "options": options})
    answer = json.loads(sys.stdin.readline() or sys.exit())
    if answer.get("method") == "session/cancel":
        sys.exit()
    return answer["result"]["outcome"]["optionId"] == "allow_once"


def work(number, step):
    [(kind, value)] = step.items()
    call = {"toolCallId": str(number), "kind": "execute", "rawInput": {"command": value}}
    if kind == "edit":
        call = {"toolCallId": str(number), "kind": "edit", "locations": [{"path": value}]}
    if kind == "cost":
        update("usage_update", cost={"amount": value, "currency": "USD"})
    elif kind == "ramble":
        update("agent_message_chunk", content={"type": "text", "text": "x" * value})
    elif kind == "quietly":
        subprocess.run(value, shell=True, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    elif kind == "unasked" or is_allowed(call):
        if kind == "edit":
            Path(value).write_text("fixed\n")
        else:
            subprocess.run(value, shell=True, stdin=subprocess.DEVNULL, stdout=sys.stderr)
        update("tool_call_update", **call, status="completed")


def answer_prompt(text):
    with open(f"{STEM}.prompts", "a") as prompts:
        print(json.dumps(text), file=prompts)
    for number, step in enumerate(json.loads(Path(f"{STEM}.steps").read_text()) if "# Task" in text else []):
        if "error" in step:
            return step
        if "stop" in step:
            return {"result": {"stopReason": step["stop"]}}
        work(number, step)
    update("agent_message_chunk", content={"type": "text", "text": "Finished."})
    return {"result": {"stopReason": "end_turn"}}


def main():
    for request in map(json.loads, sys.stdin):
        if request["method"] == "session/prompt":
            send(id=request["id"], **answer_prompt(request["params"]["prompt"][0]["text"]))
        elif "id" in request:
            with open(f"{STEM}.calls", "a") as calls:
                print(request["method"], file=calls)
            result = {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}, "sessionId": "s"}
            send(id=request["id"], result=result)


main()
