"""Every name that a program may depend on."""

import inspect

import click
import msgspec

import harness_client
from harness_client.cli.main import hctl
from harness_client.mcp.tools import Tools
from harness_protocol.calls import answer_type
from harness_protocol.errors import ErrorCode
from harness_protocol.events import first_broken_link
from harness_protocol.methods import METHODS
from harnessd.config.project import ProjectConfig
from harnessd.config.settings import Settings
from harnessd.quality.manifests import Manifest
from harnessd.registry.definitions import AgentFields
from harnessd.store.event_types import EVENT_TYPES
from harnessd.workflow.definition import Workflow

FILES = {
    "harness.toml": ProjectConfig,
    "config.toml": Settings,
    "workflow": Workflow,
    "agent": AgentFields,
    "eval.toml": Manifest,
}


def of_commands(command, path):
    yield path
    for param in command.params:
        yield from (f"{path} {flag}" for flag in param.opts + param.secondary_opts if flag.startswith("-"))
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from of_commands(command.get_command(context, name), f"{path} {name}")


def of_shape(shape, path, by_class):
    """Its fields and fixed choices: by the class that declares them, or else by their place in a file."""
    if isinstance(shape, msgspec.inspect.StructType):
        path = f"{shape.cls.__module__}.{shape.cls.__name__}" if by_class else path
        for field in shape.fields:
            yield f"{path}.{field.encode_name}"
            yield from of_shape(field.type, f"{path}.{field.encode_name}", by_class)
    choices = [
        *getattr(shape, "values", ()),
        *(shape.cls if isinstance(shape, msgspec.inspect.EnumType) else ()),
    ]
    yield from (f"{path}={choice}" for choice in choices)
    inner = [getattr(shape, name, None) for name in ("type", "item_type", "value_type")]
    for each in filter(None, [*inner, *getattr(shape, "types", ())]):
        yield from of_shape(each, path, by_class)


def of_class(owner, path):
    for name, member in inspect.getmembers(owner, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            yield f"{path}.{name}"
            yield from (f"{path}.{name}({each})" for each in list(inspect.signature(member).parameters)[1:])


def public_names():
    names = set(of_commands(hctl, "hctl")) | {f"error {code}" for code in ErrorCode}
    names.update(f"event {name}" for name in EVENT_TYPES)
    for method, call in METHODS.items():
        names.add(f"method {method} {call.__module__}.{call.__name__}")
        for shape in msgspec.inspect.multi_type_info([call, answer_type(call)]):
            names.update(of_shape(shape, method, by_class=True))
    for file, shape in FILES.items():
        names.update(of_shape(msgspec.inspect.type_info(shape), f"{file} ", by_class=False))
    for name in harness_client.__all__:
        names.update(of_class(getattr(harness_client, name), f"harness_client.{name}"))
    names.update(name for name in of_class(Tools, "mcp ") if "__init__" not in name)
    return {name.replace(" .", " ") for name in names} | {
        f"{first_broken_link.__module__}.{first_broken_link.__name__}"
    }
