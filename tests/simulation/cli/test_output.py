import re
import shlex
import sys

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.main import get_command
from typer.testing import CliRunner

from haulout.api.text import printable
from haulout.cli import main
from haulout.cli.examples import EXAMPLES
from haulout.cli.output import Columns, duration, indent, lines, text


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("\x1b[2J\x1b]0;title\x07", r"\x1b[2J\x1b]0;title\x07"),
        ("one\r\ntwo", r"one\r\ntwo"),
        ("\x9b31m \u202egpj.exe", r"\x9b31m \u202egpj.exe"),
        ("Zürich 東京 [red]", "Zürich 東京 [red]"),
    ],
)
def test_nothing_that_a_terminal_obeys_gets_through(source, shown):
    assert printable(source) == shown


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [(-5, "0s"), (59.6, "1m"), (200, "3m20s"), (3605, "1h"), (3725, "1h2m"), (190_000, "2d4h")],
)
def test_durations(seconds, shown):
    assert duration(seconds) == shown


def test_help_lists_every_command():
    shown = CliRunner().invoke(main.build([]), ["--help"]).output
    assert [name for name in main.COMMANDS if f" {name} " not in shown] == []


def every_command(command=None, words=()):
    command = command or get_command(main.build([]))
    yield words, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from every_command(inner, (*words, name))


@pytest.mark.parametrize("words", [words for words, _ in every_command()], ids=" ".join)
def test_help_fits_80_columns_has_an_example_and_shows_no_python_type(words):
    shown = CliRunner().invoke(main.build(list(words)), [*words, "--help"], env={"COLUMNS": "80"}).output
    assert max(map(len, shown.splitlines())) <= 80
    assert f"Examples:\n  {' '.join(['haulout', *words])}" in shown
    assert not re.search(r"<(bool|str|int|float|list|path)|[a-z]-\n", shown)


@pytest.mark.parametrize("example", [each for some in EXAMPLES.values() for each in some])
def test_every_example_is_a_command_line_that_parses(example):
    words = tuple(shlex.split(re.split(" [|>] ", example)[0])[1:])
    commands = dict(every_command())
    name = max((each for each in commands if words[: len(each)] == each), key=len)
    context = typer.Context(commands[name], help_option_names=["--help"])
    values, left_over, _ = commands[name].make_parser(context).parse_args(list(words[len(name) :]))
    required = [each.name for each in commands[name].params if each.required]
    assert (left_over, [each for each in required if not values.get(each) and "help" not in values]) == (
        [],
        [],
    )


@pytest.mark.parametrize(
    ("source", "width", "shown"),
    [
        ("one two three", 7, ["one two", "three"]),
        ("see node-with-a-long-name now", 10, ["see", "node-with-a-long-name", "now"]),
        ("Then run `haulout retry workers`.", 26, ["Then run", "`haulout retry workers`."]),
        ("Run `haulout retry workers`.", 14, ["Run `haulout", "retry", "workers`."]),
        ("  indented and long", 14, ["  indented and", "long"]),
        ("東京 東京 東京", 9, ["東京 東京", "東京"]),
    ],
)
def test_lines_break_only_at_spaces(source, width, shown):
    assert lines(text(source), width) == shown


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(
        st.lists(st.lists(st.integers(1, 90), max_size=6), min_size=3, max_size=3), min_size=1, max_size=3
    ),
    st.integers(20, 120),
    st.booleans(),
)
def test_a_table_keeps_every_word_whole_and_only_a_word_that_fits_no_line_sticks_out(rows, width, headed):
    table = Columns(*(("A", "B", "C") if headed else ()))
    for row in rows:
        table.add(*(" ".join("x" * length for length in cell) for cell in row))
    shown = lines(indent(table), width)
    lengths = [len(word) for line in shown for word in line.split() if "x" in word]
    assert sorted(lengths) == sorted(length for row in rows for cell in row for length in cell)
    assert [line for line in shown if len(line) > width and " " in line] == []


def test_help_gives_a_default_duration_with_its_unit():
    shown = CliRunner().invoke(main.build([]), ["maintenance", "start", "--help"]).output
    assert "Default: 4h." in " ".join(shown.split())


def test_help_spells_out_long_flags_on_a_narrow_terminal():
    shown = CliRunner().invoke(main.build([]), ["controller", "--help"], env={"COLUMNS": "60"}).output
    assert "--nhc-max-pause-seconds" in shown


@pytest.mark.parametrize(
    ("words", "candidates"),
    [
        (["pa"], ["pause", ":4"]),
        (["status", "--wa"], ["--watch", ":4"]),
        (["status", "-o", ""], ["text", "json", ":4"]),
        (["plan", "-f", ""], [":0"]),
        (["hosts", "--registry-ca-file", ""], [":0"]),
    ],
)
def test_completion_for_kubectl(words, candidates, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["kubectl_complete-haulout", *words])
    for name in ("_HAULOUT_COMPLETE", "_TYPER_COMPLETE_FISH_ACTION", "_TYPER_COMPLETE_ARGS"):
        monkeypatch.setenv(name, "")
    main.complete_for_kubectl()
    assert [line.partition("\t")[0] for line in capsys.readouterr().out.splitlines()] == candidates
