"""A chat that makes its own model calls, and leaves remembering to harnessd. Run it in a project's folder."""

import os
import sys

from harness_client import Client
from harness_protocol.threads import AbortTurn, CommitTurn, PrepareTurn, RetryTurn


class PromptTooLong(Exception):
    """Stands for your provider's error."""


def call_model(context: str, prompt: str) -> str:
    """Put your provider's call here, with `context` before `prompt`."""
    return f"I was given {len(context)} characters of context for: {prompt}"


def answer(client: Client, cwd: str, prompt: str) -> str:
    prepared = client.call(PrepareTurn(cwd=cwd, thread="chat", text=prompt, budget_tokens=8000))
    turn = prepared.turn.id
    try:
        try:
            reply = call_model(prepared.context.text, prompt)
        except PromptTooLong:
            smaller = client.call(RetryTurn(cwd=cwd, turn=turn, budget_tokens=2000))
            reply = call_model(smaller.context.text, prompt)
    except BaseException:
        client.call(AbortTurn(cwd=cwd, turn=turn))
        raise
    client.call(CommitTurn(cwd=cwd, turn=turn, text=reply))
    return reply


if __name__ == "__main__":
    with Client(name="chat-example") as connection:
        for line in sys.stdin:
            print(answer(connection, os.getcwd(), line.strip()))
