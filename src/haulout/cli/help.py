"""What `--help` prints. Typer's own shows Python's types, and splits flags and defaults at hyphens."""

import inspect
import shutil
from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType
from typer.core import TyperArgument, TyperGroup, TyperOption

from haulout.cli.examples import EXAMPLES
from haulout.cli.output import Columns, duration, indent, lines, spaced

_WIDEST = 100


def help_text(ctx: Any) -> str:
    width = min(shutil.get_terminal_size().columns, _WIDEST)
    return "\n".join(lines(Group(*spaced(_sections(ctx))), width))


def _sections(ctx: Any) -> Iterator[RenderableType]:
    command = ctx.command
    shown = [each for each in command.get_params(ctx) if not each.hidden]
    arguments = [each for each in shown if isinstance(each, TyperArgument)]
    rest = ["COMMAND"] if isinstance(command, TyperGroup) else map(_usage, arguments)
    yield " ".join(["Usage: haulout", *_words(ctx), *rest, "[OPTIONS]"])
    yield from _paragraphs(command)
    yield Group("Examples:", *map(indent, EXAMPLES[" ".join(_words(ctx))]))
    rows: dict[str, Columns] = {}
    for name in command.list_commands(ctx) if isinstance(command, TyperGroup) else ():
        inner = command.get_command(ctx, name)
        rows.setdefault(inner.rich_help_panel or "Commands", Columns()).add(name, _paragraphs(inner)[0])
    for each in shown:
        heading = "Arguments" if each in arguments else "Options"
        rows.setdefault(heading, Columns()).add(_label(each), _description(each))
    yield from (Group(f"{heading}:", indent(table)) for heading, table in rows.items())


def _words(ctx: Any) -> list[str]:
    return [*_words(ctx.parent), ctx.info_name] if ctx.parent else []


def _paragraphs(command: Any) -> list[str]:
    return [" ".join(part.split()) for part in inspect.cleandoc(command.help).split("\n\n")]


def _value(parameter: TyperArgument | TyperOption) -> str:
    if choices := parameter.type_descriptor.choices:
        return "|".join(map(str, choices))
    return (parameter.metavar or "N").removesuffix("...")


def _usage(argument: TyperArgument) -> str:
    word = _value(argument) + ("..." if argument.nargs == -1 else "")
    return word if argument.required else f"[{word}]"


def _label(parameter: TyperArgument | TyperOption) -> str:
    if isinstance(parameter, TyperArgument):
        return _value(parameter)
    flags = ", ".join(sorted([*parameter.opts, *parameter.secondary_opts], key=lambda f: f.startswith("--")))
    return flags if parameter.is_flag else f"{flags} {_value(parameter)}"


def _description(parameter: TyperArgument | TyperOption) -> str:
    parts = [parameter.help or ""]
    if parameter.required and isinstance(parameter, TyperOption):
        parts.append("Required.")
    if parameter.envvar:
        parts.append(f"Also read from ${parameter.envvar}.")
    if (
        parameter.show_default
        and not isinstance(parameter.default, bool)
        and parameter.default not in (None, "")
    ):
        default: Any = parameter.default
        parts.append(f"Default: {duration(default) if parameter.metavar == 'DURATION' else default}.")
    return " ".join(parts)
