"""Keeps the original of a task or an instruction that holds a secret, since the database has only a masked copy.

An agent is never given the masked copy. The originals are in the run's client environment while that exists, and in the
daemon's memory afterwards. If a restart loses them from there, a person has to give them again.
"""

from collections.abc import Iterable, Sequence

from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import REDACTED, redact
from harness_protocol.runs import Instruction
from harnessd.workflow.contract import Contract
from harnessd.workspace.client_env import ClientEnv, ClientEnvStore, TypedTexts

_QUOTED_CHARS = 200


def restore(env_store: ClientEnvStore, run_id: str, contract: Contract, given: Sequence[str]) -> TypedTexts:
    """All of a run's masked texts as typed, or else a refusal that asks for them. `given` are from a person."""
    known = env_store.typed_texts(run_id)
    texts = TypedTexts(known.task, dict(known.instructions))
    for text in given:
        fitting = [masked for masked in _masked_texts(contract) if _fits(masked, text)]
        if not fitting:
            raise HarnessError(
                ErrorCode.INVALID_PARAMS,
                f"A text of --as-typed is not the task of run {run_id}, nor one of its instructions.",
                f"Copy it from `hctl show {run_id} --json`, and change only what stands as {REDACTED}.",
            )
        for masked in fitting:
            if masked == contract.task:
                texts.task = text
            texts.instructions[masked] = text
    missing = _first_missing(contract, texts)
    if missing:
        raise HarnessError(
            ErrorCode.CONFLICT,
            _describe_lost_text(run_id, missing),
            'Run the command again with --as-typed "TEXT": that whole text, with the secret in its place.',
        )
    env_store.remember_typed_texts(run_id, texts)
    return texts


def instructions_of(contract: Contract, texts: TypedTexts) -> list[Instruction]:
    return [
        structs.replace(given, text=texts.instructions.get(given.text, given.text))
        for given in contract.instructions
    ]


def require_for_a_turn(run_id: str, contract: Contract, client_env: ClientEnv) -> None:
    """Block a run whose agent would be handed a mask in place of what the person wrote."""
    missing = _first_missing(contract, TypedTexts(client_env.task, client_env.instructions))
    if missing:
        fix = f'Give that whole text, with the secret in its place: hctl revise {run_id} "Go on" --as-typed "TEXT".'
        raise HarnessError(ErrorCode.BLOCKED, _describe_lost_text(run_id, missing), fix)


def keep_answers(env_store: ClientEnvStore, run_id: str, answers: Iterable[str]) -> None:
    """Keep those answers to a run's questions that will be recorded with a mask. Does blocking I/O."""
    typed = {redact(answer.strip()): answer.strip() for answer in answers if redact(answer) != answer}
    client_env = env_store.load(run_id)
    if typed and client_env:
        client_env.instructions = client_env.instructions | typed
        env_store.save(run_id, client_env)


def unmasked(text: str, client_env: ClientEnv) -> str:
    """A text that quotes what the person typed, with those quotations as typed."""
    for masked in sorted(client_env.instructions, key=len, reverse=True):
        if masked != REDACTED or text.count(REDACTED) == 1:
            text = text.replace(masked, client_env.instructions[masked])
    return text


def _masked_texts(contract: Contract) -> list[str]:
    texts = [given.text for given in contract.instructions]
    # Nobody typed an issue's title.
    if not contract.ticket or contract.task != contract.ticket.task:
        texts.insert(0, contract.task)
    return [text for text in texts if REDACTED in text]


def _first_missing(contract: Contract, texts: TypedTexts) -> str | None:
    for masked in _masked_texts(contract):
        is_the_task = masked == contract.task and texts.task is not None
        if not is_the_task and masked not in texts.instructions:
            return masked
    return None


def _fits(masked: str, text: str) -> bool:
    """Whether `text` is `masked` with something in the place of each mask."""
    first, *middle, last = masked.strip().split(REDACTED)
    text = text.strip()
    if not text.startswith(first):
        return False
    position = len(first)
    for piece in middle:
        position = text.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return text[position:].endswith(last)


def _describe_lost_text(run_id: str, masked: str) -> str:
    """Say that a text's original is gone, so that an agent would get the masked copy. Quotes that around its mask."""
    start = max(0, masked.index(REDACTED) - _QUOTED_CHARS // 2)
    return (
        f"Run {run_id} was given a text with a secret, which is not kept, so its agent would get another task: "
        f"{masked[start : start + _QUOTED_CHARS]!r}."
    )
