"""Command lines as kubectl's users write them."""

import pytest
from typer.main import get_command

from haulout.cli import main


def read(*words):
    return get_command(main.build(["drain"])).commands["drain"].make_context("drain", list(words)).params


@pytest.mark.parametrize(
    ("words", "name", "value"),
    [
        (["--force=true"], "force", True),
        (["--force=False"], "force", False),
        (["--force", "--force=false"], "force", False),
        (["--force=false", "--force"], "force", True),
        (["--ignore-daemonsets=true", "--delete-emptydir-data=1"], "delete_emptydir_data", True),
        (["--disable-eviction=false"], "disable_eviction", False),
        (["--dry-run=client"], "dry_run", True),
        (["--dry-run=none"], "dry_run", False),
        (["--grace-period=-1"], "grace_period", -1),
        (["-l=pool=a"], "selector", "pool=a"),
        (["-lpool=a"], "selector", "pool=a"),
        (["--selector=pool=a"], "selector", "pool=a"),
        (["--", "--force=true"], "force", False),
    ],
)
def test_flags_mean_what_they_do_to_kubectl(words, name, value):
    assert read(*words)[name] == value


@pytest.mark.parametrize("flag", ["--force=", "--force=no", "--force=none", "--dry-run=", "--dry-run=server"])
def test_any_other_value_is_a_mistake(cli, flag):
    assert "is not" in cli("drain", "workers-1", flag, exits=2).stderr


def test_yes_false_still_asks(cli):
    assert "pass --yes" in cli.error("reboot", "workers", "--yes=false")


@pytest.mark.parametrize(
    "words",
    [
        ["--context", "a", "--kubeconfig=b", "status", "-o=json"],
        ["status", "hostpool.haulout.dev/workers", "-ojson"],
        ["status", "hostpools/workers", "--output=json"],
    ],
)
def test_the_same_status(cli, words):
    assert cli(*words).stdout == cli("status", "workers", "-o", "json").stdout


def test_a_node_may_be_named_with_its_kind(cli):
    assert cli.json("explain", "node/workers-1")["node"] == "workers-1"
