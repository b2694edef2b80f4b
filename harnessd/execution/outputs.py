"""An agent's structured output. It is validated here, since every host may ignore a schema.

jsonschema is imported late: it is large, and most runs never need it.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

_FENCED = re.compile(r"```(?:json)?[ \t]*\r?\n(.*?)```", re.DOTALL)
_MAX_OUTPUT_BYTES = 64 * 1024


class InvalidOutput(Exception):
    """How an answer differs from what its schema asks for."""


class NotJson(InvalidOutput):
    pass


def fault_in_schema(schema: Mapping[str, Any]) -> str | None:
    import jsonschema

    try:
        jsonschema.Draft202012Validator.check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        return f"is not a JSON Schema: {error.message}"
    # A reference could be a URL, which would be fetched.
    return "cannot hold `$ref`" if {"$ref", "$dynamicRef"} & set(_keys(schema)) else None


def validated(schema: Mapping[str, Any], output: Any, answer: str) -> Any:
    """`output`, or else the JSON that is the answer or its last fenced block. Raises Misfit."""
    import jsonschema

    if output is None:
        try:
            output = msgspec.json.decode(
                answer if answer.startswith("{") else [answer, *_FENCED.findall(answer)][-1]
            )
        except (msgspec.DecodeError, RecursionError):
            raise NotJson("it is not JSON") from None
    if len(msgspec.json.encode(output)) > _MAX_OUTPUT_BYTES:
        raise InvalidOutput(f"it is over {_MAX_OUTPUT_BYTES // 1024} KiB")
    if error := jsonschema.exceptions.best_match(jsonschema.Draft202012Validator(schema).iter_errors(output)):
        raise InvalidOutput(f"at {error.json_path}, {error.message[:300]}")
    return output


def _keys(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _keys(item)
