"""`haulout demo` and `haulout sandbox`, run as a person would run them."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from typer.testing import CliRunner

from haulout.cli.main import build
from haulout.sandbox.binaries import FOLDER_VARIABLE, binary
from haulout.sandbox.findings import Findings
from tests.support.waiting import eventually

pytestmark = pytest.mark.own_control_plane


@pytest.fixture
def scratch():
    """Shorter than pytest's own, because the path of a Unix socket is limited."""
    with TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def started(scratch, *words, **environment):
    with subprocess.Popen(
        [sys.executable, "-m", "haulout", *words],
        cwd="/",
        env={**os.environ, "TMPDIR": str(scratch), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, words):
    said = ""
    for line in process.stdout:
        said += line
        if words in line:
            return said
    pytest.fail(f"it ended without saying {words!r}:\n{said}")


def processes_in(scratch):
    """Every child of a sandbox works in its folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(scratch):
                found.append(process.name)
    return found


def test_the_demo_keeps_its_promises_and_leaves_nothing(scratch):
    with started(scratch, "demo") as demo:
        said = demo.communicate()[0]
    assert demo.returncode == 0, said
    assert [line.split()[0] for line in said.splitlines()[:2]] == ["Real:", "Simulated:"]
    assert re.search(r"workers: node-\d+ Rebooting", said)
    assert re.search(r"Reboots per host +1 on 12 hosts\n", said)
    assert re.search(r"Most hosts out at once +2 ", said)
    assert re.search(r"Fewest ready replicas +2[12] of 24 ", said)
    assert "\x1b" not in said
    assert (processes_in(scratch), list(scratch.iterdir())) == ([], [])


@pytest.mark.parametrize(
    ("story", "figure"),
    [
        ("bad-image", r"Hosts that tried it +2 of 12 "),
        ("upgrade", r"Reboots during the upgrade +0,"),
        ("delete", r"Traces left on hosts +0\n"),
        ("workloads", r"(?s)Ready replicas of checkout +between 1 and 2 .*Hosts that served errors +2 of 6 "),
    ],
    ids=["bad-image", "upgrade", "delete", "workloads"],
)
def test_the_other_stories_keep_their_promises(scratch, story, figure):
    with started(scratch, "demo", story) as demo:
        said = demo.communicate()[0]
    assert demo.returncode == 0, said
    assert re.search(figure, said)


def test_the_sandbox_takes_kubectl_and_ctrl_c_leaves_nothing(scratch):
    with started(scratch, "sandbox") as sandbox:
        said = read_until(sandbox, "Ctrl-C")
        kubectl = [binary("kubectl"), "--kubeconfig", re.search(r"KUBECONFIG=(\S+)", said)[1], "--cache-dir="]
        subprocess.run([*kubectl, "apply", "-f", re.search(r"apply -f (\S+)", said)[1]], check=True)
        before = len(processes_in(scratch))
        eventually(lambda: len(processes_in(scratch)) > before)  # agents
        subprocess.run([*kubectl, "annotate", "node", "node-12", "sandbox.haulout.dev/do=sick"], check=True)
        read_until(sandbox, "node-12: did sick")
        os.killpg(sandbox.pid, signal.SIGINT)
        assert (sandbox.stdout.read(), sandbox.wait()) == ("", 130)
    assert (processes_in(scratch), list(scratch.iterdir())) == ([], [])


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name
)
def test_a_signal_during_the_start_leaves_nothing(scratch, number):
    with started(scratch, "demo") as demo:
        eventually(lambda: list(scratch.glob("*/logs/kube-apiserver.log")) and processes_in(scratch))
        demo.send_signal(number)
        assert "Traceback" not in demo.communicate()[0]
    assert demo.returncode
    eventually(lambda: (processes_in(scratch), list(scratch.iterdir())) == ([], []))


def test_a_folder_without_the_programs_is_one_clear_line(scratch):
    with started(scratch, "demo", **{FOLDER_VARIABLE: str(scratch)}) as demo:
        said = demo.communicate()[0]
    assert demo.returncode == 1
    assert said.splitlines()[-1] == f"error: {FOLDER_VARIABLE} is {scratch}, which has no executable etcd"


def test_a_broken_promise_fails_the_demo(monkeypatch):
    findings = Findings([("Most hosts out at once", "3")], ["budget: 3 hosts were out at once"])
    monkeypatch.setattr("haulout.cli.commands.demo._in_sandbox", lambda work: findings)
    result = CliRunner().invoke(build(["demo"]), ["demo"])
    assert result.exit_code == 1
    assert "a promise was broken: budget: 3 hosts were out at once" in result.stderr
