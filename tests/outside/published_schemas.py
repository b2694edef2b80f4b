"""GitHub's OpenAPI description and both services' GraphQL schemas, as their makers publish them on npm."""

import json
import re
import tarfile
from functools import cache

import graphql
import jsonschema

from tests.outside.agents import TOOLS

_BUILT_IN = ("ID", "String", "Boolean", "Int", "Float")


def _packed(package, pattern):
    with tarfile.open(next(TOOLS.glob(f"schemas/{package}-*.tgz"))) as archive:
        return next(
            archive.extractfile(each).read().decode() for each in archive if re.search(pattern, each.name)
        )


@cache
def _github():
    return json.loads(_packed("octokit-openapi", r"/api\.github\.com\.json$"))


@cache
def github_graphql():
    return graphql.build_schema(_packed("octokit-graphql-schema", r"/schema\.graphql$"), assume_valid=True)


def _resolved(node):
    while "$ref" in node:
        path, node = node["$ref"].split("/")[1:], _github()
        for part in path:
            node = node[part]
    return node


def github_faults(exchange):
    """What is wrong with our request, and which fields of the test server's reply GitHub does not have."""
    method = exchange.method.lower()
    matching = [
        path
        for path, operations in _github()["paths"].items()
        if method in operations and re.fullmatch(re.sub(r"\{[^}]+\}", "[^/]+", path), exchange.path)
    ]
    if not matching:
        return [f"there is no {exchange.method} {exchange.path}"]
    template = min(matching, key=lambda path: path.count("{"))
    operation = _github()["paths"][template][method]
    declared = {each["name"]: _resolved(each["schema"]) for each in map(_resolved, operation["parameters"])}
    in_path = zip(template.split("/"), exchange.path.split("/"), strict=True)
    given = {name.strip("{}"): value for name, value in in_path if "{" in name} | exchange.query
    faults = [f"there is no parameter {name}" for name in given if name not in declared]
    for name in given.keys() & declared.keys():
        is_number = declared[name].get("type") == "integer" and given[name].isdecimal()
        faults += _invalid(int(given[name]) if is_number else given[name], declared[name])
    if exchange.body is not None:
        schema = _resolved(operation["requestBody"]["content"]["application/json"]["schema"])
        faults += _invalid(exchange.body, schema | {"additionalProperties": False})
    if exchange.status in (200, 201):
        reply = _resolved(operation["responses"][str(exchange.status)])
        faults += _undeclared(exchange.reply, reply["content"]["application/json"]["schema"])
    return faults


def faults_of_all(remotes):
    to_github = [each for each in remotes.exchanges if each.path.startswith("/repos/")]
    assert to_github
    return [fault for each in to_github for fault in github_faults(each)]


def _invalid(value, schema):
    validator = jsonschema.Draft4Validator(schema | {"components": _github()["components"]})
    return [error.message for error in validator.iter_errors(value)]


def _undeclared(value, schema):
    schema = _resolved(schema)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return min((_undeclared(value, option) for option in options), key=len)
    if isinstance(value, list):
        return [fault for item in value for fault in _undeclared(item, schema["items"])]
    if not isinstance(value, dict):
        return [] if value is None else _invalid(value, schema)
    parts = map(_resolved, schema.get("allOf", [schema]))
    known = {name: shape for part in parts for name, shape in part.get("properties", {}).items()}
    return [
        f
        for key in value
        for f in (_undeclared(value[key], known[key]) if key in known else [f"no field {key}"])
    ]


@cache
def linear():
    """The SDK has no SDL, but it has the types that were generated from it, which turn back into it."""
    source = re.sub(r"(?s)/\*\*.*?\*/", "", _packed("linear-sdk", r"dist/index-\w+\.d\.mts$"))
    bodies = dict(re.findall(r"(?ms)^type ([\w$]+) = (?:\w+ & )*\{\n(.*?)^\};", source))
    enums = dict(re.findall(r"(?ms)^declare enum ([\w$]+) \{\n(.*?)^\}", source))
    wanted, inputs, parts = ["Query", "Mutation"], set(), []

    def reference(written, is_input):
        if inner := re.fullmatch(r"(?:Input)?Maybe<(.*)>", written):
            return reference(inner[1], is_input).removesuffix("!")
        if inner := re.fullmatch(r"Array<(.*)>", written):
            return f"[{reference(inner[1], is_input)}]!"
        name = re.sub(r'Scalars\["(\w+)"\]', r"\1", written)
        if is_input:
            inputs.add(name)
        if name not in (*wanted, *_BUILT_IN):
            wanted.append(name)
        return f"{name.replace('$', '_')}!"

    def fields(name, is_input):
        for field, optional, written in re.findall(r"(?m)^  (?!__)(\w+)(\??): (.*);", bodies.get(name, "")):
            given = (
                ""
                if is_input
                else ", ".join(fields(f"{name.partition('$')[0]}{field[0].upper()}{field[1:]}Args", True))
            )
            shape = reference(written, is_input)
            yield f"{field}{f'({given})' if given else ''}: {shape.removesuffix('!') if optional else shape}"

    for name in wanted:
        title = name.replace("$", "_")
        if name in enums:
            parts.append(f"enum {title} {{ {' '.join(re.findall(r'= .(.*).,', enums[name]))} }}")
        elif members := " ".join(fields(name, name in inputs)):
            parts.append(f"{'input' if name in inputs else 'type'} {title} {{ {members} }}")
        else:
            parts.append(f"scalar {title}")
    return graphql.build_schema("\n".join(parts))
