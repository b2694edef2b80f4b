"""Lists the names of today's commands, methods, settings and classes. `documented.py` picks the released ones."""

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
from tests.releases.documented import UserDocs

FILES = {
    "harness.toml": ProjectConfig,
    "config.toml": Settings,
    "workflow": Workflow,
    "agent": AgentFields,
    "eval.toml": Manifest,
}


def _list_commands(command, path):
    """Yield a command, its flags, and those of its subcommands."""
    yield path
    for param in command.params:
        yield from (f"{path} {flag}" for flag in param.opts + param.secondary_opts if flag.startswith("-"))
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from _list_commands(command.get_command(context, name), f"{path} {name}")


def _list_fields(shape, path, by_class):
    """Yield a type's fields and fixed choices: by the class that declares them, or else by their place in a file."""
    if isinstance(shape, msgspec.inspect.StructType):
        path = f"{shape.cls.__module__}.{shape.cls.__name__}" if by_class else path
        for field in shape.fields:
            yield f"{path}.{field.encode_name}"
            yield from _list_fields(field.type, f"{path}.{field.encode_name}", by_class)
    choices = [
        *getattr(shape, "values", ()),
        *(shape.cls if isinstance(shape, msgspec.inspect.EnumType) else ()),
    ]
    yield from (f"{path}={choice}" for choice in choices)
    inner = [getattr(shape, name, None) for name in ("type", "item_type", "value_type")]
    for part in filter(None, [*inner, *getattr(shape, "types", ())]):
        yield from _list_fields(part, path, by_class)


def _list_methods(owner, path):
    """Yield a class's public methods and their parameters."""
    for name, member in inspect.getmembers(owner, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            yield f"{path}.{name}"
            yield from (
                f"{path}.{name}({parameter})" for parameter in list(inspect.signature(member).parameters)[1:]
            )


def list_names():
    names = set(_list_commands(hctl, "hctl")) | {f"error {code}" for code in ErrorCode}
    names.update(f"event {name}" for name in EVENT_TYPES)
    for method, call in METHODS.items():
        names.add(f"method {method} {call.__module__}.{call.__name__}")
        for shape in msgspec.inspect.multi_type_info([call, answer_type(call)]):
            names.update(_list_fields(shape, method, by_class=True))
    for file, shape in FILES.items():
        names.update(_list_fields(msgspec.inspect.type_info(shape), f"{file} ", by_class=False))
    for name in harness_client.__all__:
        names.update(_list_methods(getattr(harness_client, name), f"harness_client.{name}"))
    names.update(name for name in _list_methods(Tools, "mcp ") if "__init__" not in name)
    return {name.replace(" .", " ") for name in names} | {
        f"{first_broken_link.__module__}.{first_broken_link.__name__}"
    }


def list_released_names(root):
    """Return the names that a release of the source tree at `root` promises to keep."""
    return set(filter(UserDocs(root).shows, list_names()))
