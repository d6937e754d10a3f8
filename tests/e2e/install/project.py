"""Where the project's files are, and how its command line reads arguments."""

import re
from pathlib import Path

import typer.main

from haulout.cli.main import build

ROOT = Path(__file__).parents[3]
CHART = ROOT / "charts" / "haulout"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def command(name, *rest):
    """A subcommand, if the next word names one."""
    found = typer.main.get_command(build([name])).commands[name]
    return getattr(found, "commands", {}).get(rest[0], found) if rest else found


def parse(words):
    """The parameters that `haulout WORDS` would run with. It runs nothing."""
    name, *arguments = words
    found = command(*words)
    return found.make_context(name, arguments if found.name == name else arguments[1:]).params


def code_blocks(page, *languages):
    blocks = re.findall(r"^( *)```(\w*)\n(.*?)^\1```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [text for _, language, text in blocks if language in languages]
