"""Validates an agent's structured output, since any host may ignore the schema that it is given.

jsonschema is imported late: it is large, and most runs never need it.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

_FENCED = re.compile(r"```(?:json)?[ \t]*\r?\n(.*?)```", re.DOTALL)
_MAX_OUTPUT_BYTES = 64 * 1024


class InvalidOutput(Exception):
    """An answer is not what its schema asks for. The text says how it differs."""


class NotJson(InvalidOutput):
    """The answer holds no JSON at all."""


def fault_in_schema(schema: Mapping[str, Any]) -> str | None:
    """Say what is wrong with a user's schema, in words that can follow its name, if anything is."""
    import jsonschema

    try:
        jsonschema.Draft202012Validator.check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        return f"is not a JSON Schema: {error.message}"
    # A reference could be a URL, which would be fetched.
    if {"$ref", "$dynamicRef"} & set(_keys(schema)):
        return "cannot hold `$ref`"
    return None


def validated(schema: Mapping[str, Any], output: Any, answer: str) -> Any:
    """Return `output`, or else the JSON that is the answer or its last fenced block. Raises InvalidOutput."""
    import jsonschema

    if output is None:
        output = _json_in(answer)
    if len(msgspec.json.encode(output)) > _MAX_OUTPUT_BYTES:
        raise InvalidOutput(f"it is over {_MAX_OUTPUT_BYTES // 1024} KiB")
    error = jsonschema.exceptions.best_match(jsonschema.Draft202012Validator(schema).iter_errors(output))
    if error:
        raise InvalidOutput(f"at {error.json_path}, {error.message[:300]}")
    return output


def _json_in(answer: str) -> Any:
    text = answer
    blocks = _FENCED.findall(answer)
    if blocks and not answer.startswith("{"):
        text = blocks[-1]
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        raise NotJson("it is not JSON") from None


def _keys(value: object) -> Iterator[str]:
    """Yield every key of a JSON value, at any depth."""
    if isinstance(value, Mapping):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _keys(item)
