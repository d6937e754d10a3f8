import sys

import pytest
from typer.testing import CliRunner

from haulout.api.text import printable
from haulout.cli import main
from haulout.cli.output import duration


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("\x1b[2J\x1b]0;title\x07", r"\x1b[2J\x1b]0;title\x07"),
        ("one\r\ntwo", r"one\r\ntwo"),
        ("\x9b31m \u202egpj.exe", r"\x9b31m \u202egpj.exe"),
        ("Zürich 東京 [red]", "Zürich 東京 [red]"),
    ],
)
def test_nothing_that_a_terminal_obeys_gets_through(given, shown):
    assert printable(given) == shown


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [(-5, "0s"), (59.6, "1m"), (200, "3m20s"), (3605, "1h"), (3725, "1h2m"), (190_000, "2d4h")],
)
def test_durations(seconds, shown):
    assert duration(seconds) == shown


def test_help_lists_every_command():
    shown = CliRunner().invoke(main.build([]), ["--help"]).output
    assert [name for name in main.COMMANDS if f" {name} " not in shown] == []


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
    ],
)
def test_completion_for_kubectl(words, candidates, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["kubectl_complete-haulout", *words])
    for name in ("_HAULOUT_COMPLETE", "_TYPER_COMPLETE_FISH_ACTION", "_TYPER_COMPLETE_ARGS"):
        monkeypatch.setenv(name, "")
    main.complete_for_kubectl()
    assert [line.partition("\t")[0] for line in capsys.readouterr().out.splitlines()] == candidates
