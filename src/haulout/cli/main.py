"""The `haulout` program."""

import os
import shlex
import sys
from contextlib import suppress
from importlib import import_module
from typing import Annotated

import typer

from haulout.cli.kubectl_flags import Command, Program

# Command -> (module, help panel). A module is imported only when needed, which keeps the agent small.
COMMANDS = {
    "demo": ("demo", "Trying it"),
    "sandbox": ("demo", "Trying it"),
    "status": ("status", "Looking"),
    "wait": ("wait", "Looking"),
    "hosts": ("hosts", "Looking"),
    "explain": ("explain", "Looking"),
    "plan": ("plan", "Looking"),
    "pending": ("pending", "Looking"),
    "history": ("history", "Looking"),
    "check": ("check", "Looking"),
    "quarantine": ("quarantine", "Acting"),
    "pause": ("pause", "Acting"),
    "resume": ("pause", "Acting"),
    "approve": ("approve", "Acting"),
    "expedite": ("requests", "Acting"),
    "undo": ("requests", "Acting"),
    "retry": ("requests", "Acting"),
    "reboot": ("requests", "Acting"),
    "repair": ("requests", "Acting"),
    "cancel": ("requests", "Acting"),
    "maintenance": ("maintenance", "Acting"),
    "drain": ("drain", "Acting"),
    "uncordon": ("uncordon", "Acting"),
    "import": ("importing", "Acting"),
    "release": ("release", "Acting"),
    "crds": ("crds", "Running"),
    "controller": ("controller", "Running"),
    "agent": ("agent", "Running"),
    "relay": ("relay", "Running"),
}
_FILE_OPTIONS = ("-f", "--filename", "--kubeconfig", "--rules", "--registry-auth-file", "--registry-ca-file")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"haulout {version('haulout')}")
        raise typer.Exit


def build(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        cls=Program,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    @app.callback()
    def haulout(
        version: Annotated[
            bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
        ] = False,
    ) -> None:
        """Updates, reboots and repairs Kubernetes nodes without surprising anyone."""

    if arguments == ["--version"]:
        return app
    for name in [name for name in arguments[:1] if name in COMMANDS] or COMMANDS:
        module, panel = COMMANDS[name]
        command = getattr(import_module(f"haulout.cli.commands.{module}"), f"{name}_command")
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panel)
        else:
            app.command(name, cls=Command, rich_help_panel=panel)(command)
    return app


def main() -> None:
    # A shell that asks for completions passes the command line in the environment.
    completing = os.environ.get("COMP_WORDS") or os.environ.get("_TYPER_COMPLETE_ARGS", "")
    build(sys.argv[1:] or completing.split()[1:])()


def complete_for_kubectl() -> None:
    """`kubectl_complete-haulout WORD... PARTIAL`. kubectl reads what fish reads, and then a directive."""
    *words, partial = sys.argv[1:] or [""]
    os.environ.update(
        _HAULOUT_COMPLETE="complete_fish",
        _TYPER_COMPLETE_FISH_ACTION="get-args",
        _TYPER_COMPLETE_ARGS=f"{shlex.join(['haulout', *words])} {partial and shlex.quote(partial)}",
    )
    wants_file = bool(words) and (words[-1] in _FILE_OPTIONS or words[0] == "import")
    if not wants_file or partial.startswith("-"):
        with suppress(SystemExit):
            build(words)(args=[], prog_name="haulout")
    print(":0" if wants_file else ":4")
