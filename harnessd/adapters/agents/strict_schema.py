"""Rewrites a JSON Schema for OpenAI's strict mode, the only one in which Codex sends it. Pure.

That mode wants every object closed, and every property required. So an optional one may be null instead, and is then
taken out of the answer. Keywords that only narrow a value are dropped: the caller validates by the schema as written.
"""

from collections.abc import Mapping
from typing import Any

_KEPT = ("type", "description", "enum")
# These shape a value in ways that the mode lacks.
_INEXPRESSIBLE = ("allOf", "not", "if", "patternProperties", "prefixItems", "dependentSchemas", "$ref")
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


class _Inexpressible(Exception):
    pass


def to_strict(schema: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the strict form of a schema for an object, or None if it has none, as when its keys are free."""
    try:
        strict = _convert(schema)
    except _Inexpressible:
        return None
    if strict.get("type") != "object":
        return None
    return strict


def without_added_nulls(value: Any, schema: Any) -> Any:
    """Turn an answer to the strict form of a schema into one to the schema itself."""
    if not isinstance(schema, Mapping):
        return value
    if isinstance(value, list):
        return [without_added_nulls(item, schema.get("items")) for item in value]
    if not isinstance(value, dict):
        return value
    for option in _options(schema):
        if value.keys() == option.get("properties", {}).keys():
            return without_added_nulls(value, option)
    properties = schema.get("properties", {})
    optional = properties.keys() - set(schema.get("required", ()))
    return {
        name: without_added_nulls(item, properties.get(name))
        for name, item in value.items()
        if item is not None or name not in optional
    }


def _convert(schema: Any) -> dict[str, Any]:
    if not isinstance(schema, Mapping) or any(keyword in schema for keyword in _INEXPRESSIBLE):
        raise _Inexpressible
    strict = {keyword: schema[keyword] for keyword in _KEPT if keyword in schema}
    if _options(schema):
        if "properties" in schema or "items" in schema:
            raise _Inexpressible
        strict.pop("type", None)
        return strict | {"anyOf": [_convert(option) for option in _options(schema)]}
    if "const" in schema:
        strict["enum"] = [schema["const"]]
    types = _types_of(schema, strict.get("enum", ()))
    strict["type"] = types[0] if len(types) == 1 else types
    if "array" in types:
        strict["items"] = _convert(schema.get("items"))
    if "object" in types:
        strict |= _closed_object(schema)
    return strict


def _closed_object(schema: Mapping[str, Any]) -> dict[str, Any]:
    properties = schema.get("properties")
    required = set(schema.get("required", ()))
    if not properties or schema.get("additionalProperties") or required - properties.keys():
        raise _Inexpressible
    converted = {name: _convert(inner) for name, inner in properties.items()}
    for name in converted.keys() - required:
        converted[name] = {"anyOf": [converted[name], {"type": "null"}]}
    return {"properties": converted, "required": list(converted), "additionalProperties": False}


def _types_of(schema: Mapping[str, Any], values: Any) -> list[str]:
    """Return the types that a schema states or, since the mode wants them stated, those that it implies."""
    stated = schema.get("type")
    if stated:
        return [stated] if isinstance(stated, str) else list(stated)
    if "properties" in schema:
        return ["object"]
    if "items" in schema:
        return ["array"]
    if not values or any(type(value) not in _TYPES for value in values):
        raise _Inexpressible
    return sorted({_TYPES[type(value)] for value in values})


def _options(schema: Mapping[str, Any]) -> list[Any]:
    return [
        option for option in schema.get("anyOf") or schema.get("oneOf") or () if isinstance(option, Mapping)
    ]
