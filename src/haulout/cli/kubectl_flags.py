"""Takes flags as kubectl does, since people paste them from its command lines."""

from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

_TRUTH = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_DRY_RUN = {"client": True, "none": False}
_CLUSTER_FLAGS = ("--kubeconfig", "--context")


class Program(TyperGroup):
    """The flags that choose a cluster may stand before the command."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_help(ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        at = 0
        while at < len(args) and args[at].partition("=")[0] in _CLUSTER_FLAGS:
            at += 1 if "=" in args[at] else 2
        return super().parse_args(ctx, [*args[at : at + 1], *args[:at], *args[at + 1 :]])


class Command(TyperCommand):
    """Also reads `--force=true`, `--force=false`, `--dry-run=client` and `-o=json`."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_help(ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = {name: each for each in self.params if isinstance(each, TyperOption) for name in each.opts}
        end = args.index("--") if "--" in args else len(args)
        words: list[str] = []
        for word in args[:end]:
            name, equals, value = word.partition("=")
            if not (equals and (option := options.get(name))):
                words.append(word)
            elif not option.is_flag:
                words += [name, value]
            elif ctx.resilient_parsing or _is_on(ctx, name, value):
                words.append(name)
            else:
                words = [earlier for earlier in words if earlier not in option.opts]
                words += option.secondary_opts[:1]
        return super().parse_args(ctx, [*words, *args[end:]])


def _write_help(ctx: Any, formatter: Any) -> None:
    from haulout.cli.help import help_text  # The agent has no memory to spare for it.

    formatter.write(help_text(ctx))


def _is_on(ctx: Any, switch: str, value: str) -> bool:
    meanings, usual = _TRUTH, "true or false"
    if switch == "--dry-run":
        meanings, usual = _TRUTH | _DRY_RUN, "client or none"
    if value.lower() not in meanings:
        raise typer.BadParameter(f"{value!r} is not {usual}", ctx, param_hint=switch)
    return meanings[value.lower()]
