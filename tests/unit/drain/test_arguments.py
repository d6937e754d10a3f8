"""What `haulout drain` refuses before it talks to a cluster, and how it prints others' words."""

import pytest
from typer.testing import CliRunner

from haulout.api import limits
from haulout.cli.drain.rules import read_rules
from haulout.cli.main import build
from haulout.cli.output import Format
from haulout.cli.views.drain import Outcome, progress

OURS = "apiVersion: haulout.dev/v1alpha1\nkind: DrainRule\nmetadata: {name: r}\n"
THEIRS = "apiVersion: cluster.x-k8s.io/v1beta2\nkind: MachineDrainRule\nmetadata: {name: r}\n"
SKIP = "spec:\n  drain: {behavior: Skip}\n"


@pytest.fixture
def drain(tmp_path):
    arguments = ["drain", "--kubeconfig", str(tmp_path / "no-kubeconfig")]
    return lambda *more: CliRunner().invoke(build(["drain"]), [*arguments, *map(str, more)])


@pytest.mark.parametrize(
    "arguments", [[], [""], ["-l", ""], ["-l", " "], ["node", "-l", "a=b"], ["node", "--timeout", "soon"]]
)
def test_the_nodes_and_the_timeout_must_be_clear(drain, arguments):
    assert drain(*arguments).exit_code == 2


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "there is no DrainRule in it"),
        (OURS + SKIP + "  pod: []\n", "did you mean pods?"),
        (OURS + "spec:\n  drain: {behavior: Skip, order: 0}\n", "order is only for behavior Drain"),
        (OURS + SKIP + "  pods: [{selector: {matchLabels: {a b: c}}}]\n", "'a b' is not a label key"),
        (OURS + SKIP + "---\n" + OURS + SKIP.replace("Skip", "Drain"), "another rule has the same name"),
        (OURS + SKIP + "---\n" + OURS.replace("DrainRule", "Drainrules") + SKIP, "expected apiVersion"),
        (THEIRS + SKIP + "  machines: [{selector: {matchLabels: {a: b}}}]\n", "covers only some Machines"),
        pytest.param((OURS + SKIP + "---\n") * (limits.DRAIN_RULES + 1), "the limit is", id="too many"),
    ],
)
def test_a_mistake_in_the_rules_is_named(drain, tmp_path, content, words):
    (tmp_path / "rules.yaml").write_text(content)
    result = drain("node", "--rules", tmp_path / "rules.yaml")
    assert result.exit_code == 1
    assert words in result.stderr


def test_a_machine_drain_rule_means_the_same(tmp_path):
    for name, head in {"ours": OURS, "theirs": THEIRS}.items():
        (tmp_path / name).write_text(head + SKIP + "  pods: [{selector: {matchLabels: {app: logs}}}]\n")
    assert read_rules([tmp_path / "theirs"]) == read_rules([tmp_path / "ours"])


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_a_webhooks_words_stay_text(bench, capsys, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("COLUMNS", "300")
    bench.pod("a")
    bench.send(403, message='admission webhook "w" denied the request: [red]no[/oops] \x1b]0;title\x07')
    outcome = Outcome("node", "TimedOut", reasons=bench.plan().reasons)
    with progress("node", Format.TEXT) as view:
        view.update(outcome)
        view.finish(outcome)
    printed = capsys.readouterr().out
    assert r"[red]no[/oops] \x1b]0;title\x07" in printed
    assert "\x07" not in printed
