"""`plan`, held against what the simulated cluster then really does."""

import json
import re

import pytest
import yaml

from haulout.api import limits, names
from haulout.api.host import Step
from haulout.plan.core.snapshot import Settings
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import FIRST_IMAGE, REPOSITORY, files
from tests.simulation.cli.scenes import edited, guard, manifest, roll, roll_to_the_end, roll_until
from tests.simulation.workloads import App


def numbers(pool):
    return [[int(name.rpartition("-")[2]) for name in wave] for wave in pool["waves"]]


def new_image(world, **spec):
    return edited(world, bootc={"image": world.admin.publish()}, **spec)


def grow(world, *labels):
    for own in labels:
        world.add_node(f"workers-{len(world.nodes) + 1}", labels={"pool": "workers", **own})
    world.run(30)


def test_it_foretells_the_order_of_a_rollout_and_writes_nothing(world, cli):
    grow(world, {"zone": "b"}, {"zone": "a"}, {"zone": "b"})
    edit = new_image(world, disruption={"maxUnavailable": 2, "topologyKey": "zone"})
    revision = world.ledger.revision

    pool = cli.plan(edit)["workers"]

    assert world.ledger.revision == revision
    assert numbers(pool) == [[1], [2, 3], [5], [4, 6]]
    assert (pool["newTarget"], pool["estimatedSeconds"]) == (True, None)
    world.admin.edit("workers", **edit["spec"])
    world.settle(200)
    began = sorted(world.state("workers").outcomes, key=lambda each: (each.started_at, each.host))
    assert [each.host for each in began] == [name for wave in pool["waves"] for name in wave]


def test_a_proven_release_needs_no_slow_start(world, cli):
    image = world.admin.publish()
    world.add_pool("canary", 1, bootc={"image": image})
    world.settle(200)
    edit = edited(world, bootc={"image": image}, disruption={"maxUnavailable": 2})
    assert numbers(cli.plan(edit)["workers"]) == [[1, 2], [3]]


def test_the_pool_in_the_file_is_printed_first(world, cli):
    world.settled_pool("alpha", 1)
    world.settled_pool("zulu", 1)

    def printed(*words, **options):
        return re.findall(r"^(\w+): ", cli("plan", *words, **options).stdout, re.MULTILINE)

    assert printed() == ["alpha", "workers", "zulu"]
    assert printed("-f", "-", stdin=yaml.safe_dump(edited(world, "zulu"))) == ["zulu", "alpha", "workers"]


def test_control_plane_nodes_go_one_at_a_time(world, cli):
    grow(world, *[{names.CONTROL_PLANE_LABELS[0]: ""}] * 2)
    assert numbers(cli.plan(new_image(world, disruption={"maxUnavailable": "100%"}))["workers"]) == [
        [1],
        [2, 3, 4],
        [5],
    ]


def test_a_cordoned_host_uses_up_the_budget(world, cli):
    world.admin.cordon("workers-2")
    pool = cli.plan(new_image(world))["workers"]
    assert (numbers(pool), pool["stuck"][0]["reason"]) == ([], "CordonedByAnother")
    pool = cli.plan(new_image(world, disruption={"cordonedNodes": "Proceed"}))["workers"]
    assert numbers(pool) == [[2]]
    assert [(each["node"], each["reason"]) for each in pool["stuck"]] == [
        ("workers-1", "BudgetSpent"),
        ("workers-3", "BudgetSpent"),
    ]


def test_it_warns_of_a_drain_that_could_not_finish(world, cli):
    world.admin.label("workers-1", "gpu", "yes")
    world.workloads.add(App("model", 2, min_available=1, node_selector={"gpu": "yes"}))
    world.run(10)
    pool = cli.plan(new_image(world))["workers"]
    assert (numbers(pool), [each["reason"] for each in pool["stuck"]]) == ([[2], [3]], ["NoOtherNode"])


def test_it_lists_pods_with_no_controller_and_pods_with_local_data(world, cli):
    world.workloads.add(App("bare", bare=True, prefers=("workers-1",)))
    world.workloads.add(App("cache", prefers=("workers-2",)))
    world.admin.api.merge("Pod", "shop/cache-1", {"spec": {"volumes": [{"name": "v", "emptyDir": {}}]}})
    world.run(10)

    def listed(pool, key):
        return [(each["node"], each["reason"]) for each in pool[key]]

    pool = cli.plan(new_image(world))["workers"]
    assert listed(pool, "stuck") == [("workers-1", "PodUnmanaged")]
    assert listed(pool, "losses") == [("workers-2", "EmptyDirLost")]
    edit = new_image(world, disruption={"drain": {"unmanagedPods": "Evict"}})
    assert listed(cli.plan(edit)["workers"], "losses") == [
        ("workers-1", "PodLost"),
        ("workers-2", "EmptyDirLost"),
    ]
    assert "shop/bare-1 has no controller" in cli("plan", "-f", "-", stdin=yaml.safe_dump(edit)).stdout


def test_it_knows_the_controllers_cap(world, cli):
    world.settings = Settings(max_unavailable=1)
    world.restart_controller()
    world.run(10)
    assert numbers(cli.plan(new_image(world, disruption={"maxUnavailable": 3}))["workers"]) == [[1], [2], [3]]


def test_it_names_the_pod_and_budget_that_would_block(world, cli):
    guard(world, "workers-1")
    edit = new_image(world)
    pool = cli.plan(edit)["workers"]
    assert numbers(pool) == [[2], [3], [1]]
    [blocker] = pool["blockers"]
    assert blocker["node"] == "workers-1"
    assert "PDB shop/db" in blocker["message"]
    assert "Would block  workers-1: " in cli("plan", "-f", "-", stdin=yaml.safe_dump(edit)).stdout

    rule = manifest("DrainRule", "db", {"drain": {"behavior": "Skip"}})
    assert cli.plan(edit, rule)["workers"]["blockers"] == []


def test_the_duration_comes_from_the_pools_own_history(world, cli):
    roll_to_the_end(world)
    taken = sorted((each.at - each.started_at).total_seconds() for each in world.state("workers").outcomes)
    assert cli.plan(new_image(world))["workers"]["estimatedSeconds"] == round(3 * taken[1])


def test_with_no_file_it_shows_what_is_still_to_come(world, cli):
    assert cli("plan").stdout == "workers: reboots nothing\n"
    roll_until(world, Step.REBOOTING, "workers-2")
    [pool] = cli.json("plan", "workers")["pools"]
    assert (numbers(pool), pool["underWay"], pool["newTarget"]) == ([[2], [3]], ["workers-2"], False)
    assert "workers-2 (under way)" in cli("plan").stdout


def test_a_revert_reboots_only_the_hosts_that_left(world, cli):
    roll_until(world, Step.SOAKING)
    assert numbers(cli.plan(edited(world, bootc={"image": FIRST_IMAGE}))["workers"]) == [[1]]


@pytest.mark.parametrize(
    ("spec", "platform", "reboots", "pending"),
    [
        ({"disruption": {"maxUnavailable": 2}}, False, 0, False),
        ({"bootc": {"files": files(motd="hello")}}, False, 3, False),
        ({}, True, 0, True),
        ({"rollout": {"platformChanges": "Apply"}}, True, 3, False),
        ({"bootc": {"files": files(motd="hello")}}, True, 3, False),
    ],
)
def test_what_reboots_and_what_becomes_pending(world, cli, spec, platform, reboots, pending):
    world.catalog.look_up = None  # An image that has not changed needs no registry.
    configs = [manifest("PlatformConfig", "ca", {"files": files(ca="new")})] * platform
    pool = cli.plan(edited(world, **spec), *configs)["workers"]
    assert (pool["reboots"], pool["newPending"]) == (reboots, pending)


def test_a_pause_or_window_holds_the_waves_without_hiding_them(world, cli):
    rollout = {"paused": True, "windows": [{"days": ["Sun"], "start": "03:00", "end": "04:00"}]}
    pool = cli.plan(new_image(world, rollout=rollout))["workers"]
    assert ([each["reason"] for each in pool["holds"]], pool["reboots"]) == (["Paused", "OutsideWindow"], 3)


def test_a_quarantined_release_reboots_nothing(world, cli):
    roll_to_the_end(world, Fate.BOOT_LOADER)
    [pool] = cli.json("plan")["pools"]
    assert ([each["reason"] for each in pool["holds"]], pool["reboots"]) == (["Quarantined"], 0)


def test_a_new_pool_takes_nodes_from_an_old_one(world, cli):
    world.admin.label("workers-3", "gpu", "yes")
    world.add_node("spare-4", labels={"gpu": "yes"})
    world.run(5)
    without_gpus = {"matchExpressions": [{"key": "gpu", "operator": "DoesNotExist"}]}
    gpus = {"nodeSelector": {"matchLabels": {"gpu": "yes"}}, "bootc": {"image": FIRST_IMAGE}}

    pools = cli.plan(edited(world, nodeSelector=without_gpus), manifest("HostPool", "gpus", gpus))

    assert (pools["workers"]["leaving"], pools["workers"]["reboots"]) == (["workers-3"], 0)
    assert pools["gpus"]["joining"] == ["spare-4", "workers-3"]
    assert (pools["gpus"]["waves"], pools["gpus"]["unreported"]) == ([["spare-4"]], ["spare-4"])


def test_an_edit_of_an_adopted_pools_source(world, cli):
    world.admin.api.merge(
        "HostPool", "workers", {"metadata": {"annotations": {"haulout.dev/adopted": "true"}}}
    )
    spec = {"nodeSelector": {"matchLabels": {"pool": "workers"}}, "image": {"ref": world.admin.publish()}}
    source = manifest("BootcNodePool", "workers", spec) | {"apiVersion": "node.bootc.dev/v1alpha1"}
    assert cli.plan(source)["workers"]["reboots"] == 3


def test_it_runs_ahead_of_a_controller_that_is_down(world, cli):
    world.stop_controller()
    roll(world)
    assert cli.json("plan")["pools"][0]["reboots"] == 3


@pytest.mark.parametrize(
    ("spec", "why"),
    [
        ({"bootc": {"image": f"{REPOSITORY}:typo"}}, f"{REPOSITORY}:typo does not exist"),
        ({"bootc": {"image": "Not An Image"}}, "spec.bootc.image"),
        ({"disruption": {"maxUnavailable": "some"}}, "maxUnavailable must be a number"),
        ({"disruption": {"maxUnavailabel": 2}}, "did you mean maxUnavailable?"),
        ({"external": {}}, "exactly one of"),
    ],
)
def test_what_cannot_be_planned_never_passes_for_no_reboot(world, cli, spec, why):
    result = cli("plan", "-f", "-", stdin=yaml.safe_dump(edited(world, **spec)), exits=1)
    assert why in result.stderr.splitlines()[-1]
    assert "reboots nothing" not in result.stdout


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "there is no HostPool"),
        ("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}", "there is no HostPool"),
        ("{apiVersion: haulout.dev/v1alpha1, kind: Hostpool}", "kind HostPool"),
        ("spec: [", "standard input:"),
    ],
)
def test_a_file_with_no_edit_is_an_error(cli, text, why):
    assert why in cli.error("plan", "-f", "-", stdin=text)


@pytest.fixture
def folder(world, tmp_path):
    """It has a new image for `workers`, among files that are no manifests."""
    pool = edited(world, bootc={"image": world.admin.publish()})
    (tmp_path / "pool.yml").write_text(yaml.safe_dump(pool))
    (tmp_path / "README.md").write_text("Not: a: manifest")
    (tmp_path / "._pool.yml").write_bytes(b"\x00\x05\x16\x07")
    (tmp_path / "more").mkdir()
    rule = manifest("DrainRule", "broken", {"drain": {"behavior": "Sometimes"}})
    (tmp_path / "more" / "rule.json").write_text(json.dumps(rule))
    return tmp_path


def test_a_directory_is_read_as_kubectl_reads_it_and_what_is_left_out_is_named(cli, folder):
    result = cli("plan", "-f", str(folder))
    assert "workers: reboots 3 of 3 hosts" in result.stdout
    assert "more is not read without --recursive" in result.stderr
    assert "._pool.yml is not read, because it is hidden" in result.stderr


def test_subdirectories_are_read_on_request(cli, folder):
    assert "rule.json:1: DrainRule/broken" in cli.error("plan", "-f", str(folder), "-R")


def test_a_directory_with_no_edit_or_too_many_files_is_refused(cli, tmp_path, monkeypatch):
    assert "there is no HostPool" in cli.error("plan", "-f", str(tmp_path))
    monkeypatch.setattr(limits, "MANIFEST_FILES", 1)
    for name in ("a.yaml", "b.yaml"):
        (tmp_path / name).touch()
    assert "more than 1 manifest files" in cli.error("plan", "-f", str(tmp_path))


def test_of_two_different_manifests_for_one_pool_the_last_counts_and_both_are_named(world, cli, folder):
    (folder / "staging.yaml").write_text(yaml.safe_dump(edited(world)))
    result = cli("plan", "-f", str(folder))
    assert "workers: reboots nothing" in result.stdout
    assert re.search(
        r"staging.yaml:1: this HostPool/workers replaces the one at \S+pool.yml:1", result.stderr
    )
