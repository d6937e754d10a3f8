"""`hosts`, `quarantine` and `--all-contexts`."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from rich.text import Text

from haulout.api import names
from haulout.api.host import ManagedHost, Step
from haulout.api.images import parse_image
from haulout.api.policy import QuarantinedRelease
from haulout.cli import fleet, registry_options
from haulout.kube.interface import ApiError
from haulout.manifests.crds import KINDS
from haulout.registry.resolver import Resolved
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import FIRST_IMAGE, FIRST_VERSION, REPOSITORY
from tests.simulation.cli.conftest import UserApi
from tests.simulation.cli.scenes import lead, offer, roll_to_the_end, roll_until
from tests.simulation.world import World

ALL = ["workers-1", "workers-2", "workers-3"]
UNSEEN = f"sha256:{'f' * 64}"


def matches(cli, release, *words, exits=0):
    found = cli.json("hosts", "--release", release, *words, exits=exits)
    return {host["node"]: host["match"] for host in found["hosts"]}


def own_digest(world, node="workers-1"):
    return world.host(node).status.agent.booted.digest


def banned(world):
    return [each.spec.digest or each.spec.version for each in world.api.all(QuarantinedRelease)]


def forbid(world, *kinds, verbs=("list", "get", "create", "delete")):
    def intercept(verb, kind_name, key):
        if kind_name in kinds and verb in verbs:
            raise ApiError(403, f"{kind_name} is forbidden")

    world.api.intercept = intercept


@pytest.fixture
def clusters(world, cli, monkeypatch):
    """By context: a World, an error to raise, or None for a cluster that never answers."""
    found = {"home": world}

    @asynccontextmanager
    async def connect(kubeconfig, context):
        if found[context] is None:
            await asyncio.Event().wait()
        if isinstance(found[context], Exception):
            raise found[context]
        api = UserApi(found[context])
        api.context = context
        yield api

    monkeypatch.setattr(fleet, "connect", connect)
    monkeypatch.setattr(fleet, "contexts", lambda kubeconfig: list(found))
    return found


def adopted_on_an_unnamed_image():
    """Its host booted the first image by its tag, and its pool has only ever named the second."""
    other = World()
    other.add_pool("edge", 1, bootc={"image": other.admin.publish()}, rollout={"paused": True})
    other.run(30)
    return other


def without_haulout():
    empty = World()
    empty.stop_controller()
    empty.api.missing.update(kind.KIND for kind in KINDS)
    return empty


@pytest.mark.parametrize("updated", [False, True])
def test_every_spelling_of_a_release_finds_its_hosts(world, cli, updated):
    image = roll_to_the_end(world) if updated else FIRST_IMAGE
    index, own = world.admin.release_of(image), own_digest(world)
    assert index != own
    for release in (index, own, index[:19], own[7:15].upper(), f"{REPOSITORY}@{index}", image):
        assert matches(cli, release) == dict.fromkeys(ALL, "Runs"), release
    assert matches(cli, f"{REPOSITORY}@{index[:19]}") == dict.fromkeys(ALL, "Runs")
    assert cli("hosts").stdout.splitlines()[1].split() == ["workers-1", "workers", index[:19], "-"]
    assert "No managed host runs" in cli("hosts", "--release", UNSEEN).stdout


def test_an_index_is_noted_once_for_a_host_that_booted_a_tag_and_an_update_adds_no_write(world):
    def writes():
        changes = (e.both(ManagedHost) for e in world.ledger.entries if e.kind == "ManagedHost" and e.old)
        return [new.spec for old, new in changes if old.spec.booted_index != new.spec.booted_index]

    assert [each.booted_index.digest for each in writes()] == [world.admin.release_of(FIRST_IMAGE)] * 3
    image = roll_to_the_end(world)
    assert [(each.booted_index, each.attempt.step) for each in writes()[3:]] == [(None, Step.SOAKING)] * 3
    assert world.host("workers-1").status.agent.booted.image.endswith(world.admin.release_of(image))


def test_a_host_is_found_after_its_pool_has_forgotten_its_release(world, cli):
    first = world.admin.release_of(FIRST_IMAGE)
    world.stop_controller()
    world.admin.lose(world.admin.back_up(("HostPoolState", "HostRevision")))
    assert matches(cli, first) == dict.fromkeys(ALL, "Runs")


def test_a_staged_release_is_found(world, cli):
    roll_until(world, Step.DRAINING)
    found = matches(cli, world.admin.release_of(world.admin.newest_image))
    assert found["workers-1"] == "Staged"
    assert set(found.values()) <= {"Staged", "Staging"}


def test_a_version_concerns_only_bottlerocket_hosts(world, cli):
    world.add_pool("rockets", 1, "bottlerocket")
    world.add_pool("others", 1, "external")
    world.nodes["workers-1"].machine.power_off()
    world.run(90)
    assert matches(cli, f"v{FIRST_VERSION}") == {"rockets-1": "Runs"}
    assert matches(cli, "1.1.01") == {}
    assert "1 node in no pool, or in an external one" in cli("hosts", "--release", FIRST_VERSION).stdout


@pytest.mark.parametrize(
    ("mishap", "why"),
    [
        (lambda world: world.nodes["workers-2"].machine.power_off(), "not Ready"),
        (lambda world: world.admin.label("workers-2", names.SKIP_LABEL, "true"), "skipped"),
    ],
)
def test_a_host_that_cannot_report_is_never_clean(world, cli, mishap, why):
    mishap(world)
    world.run(90)
    assert matches(cli, UNSEEN, exits=1) == {"workers-2": "Unknown"}
    shown = cli("hosts", "--release", UNSEEN, exits=1).stdout
    assert why in shown
    assert "No managed host" not in shown


def test_an_image_that_no_pool_names_is_unknown_until_something_knows_its_index(world, cli, clusters):
    first = world.admin.release_of(FIRST_IMAGE)
    clusters["edge"] = adopted_on_an_unnamed_image()
    assert matches(cli, first, "--all-contexts")["edge-1"] == "Runs"
    del clusters["home"]
    assert matches(cli, first, "--all-contexts", exits=1) == {"edge-1": "Unknown"}
    assert matches(cli, f"{REPOSITORY}@{first}", "--all-contexts") == {"edge-1": "Runs"}
    assert matches(cli, f"{REPOSITORY}@{UNSEEN}", "--all-contexts", exits=1) == {"edge-1": "Unknown"}
    assert matches(cli, world.admin.release_of(world.admin.publish()), "--all-contexts") == {}


@pytest.mark.parametrize("kind", ["ManagedHost", "Node", "HostPool", "HostRevision", "Pod"])
@pytest.mark.parametrize("how", ["forbidden", "missing"])
def test_a_partly_unreadable_cluster_is_unknown(world, cli, clusters, kind, how):
    forbid(world, kind) if how == "forbidden" else world.api.missing.add(kind)
    found = cli.json("hosts", "--release", UNSEEN, "--all-contexts", exits=1)
    assert kind in found["unknown"][0]["why"]
    assert found["notInstalled"] == []


def test_a_malformed_host_is_unknown(world, cli):
    world.api.observers.clear()  # The simulated processes and judges could not read it either.
    world.api.merge("ManagedHost", "workers-3", {"spec": {"driver": "future"}})
    assert matches(cli, UNSEEN, exits=1) == {"workers-3": "Unknown"}


def test_each_cluster_answers_for_itself(world, cli, clusters):
    clusters |= {"dead": ApiError(0, "connection refused"), "slow": None, "bare": without_haulout()}
    everywhere = ("--all-contexts", "--timeout=1")
    lead(world)
    found = cli.json("hosts", "--release", UNSEEN, *everywhere, exits=1)
    assert [(each["context"], each["why"]) for each in found["unknown"]] == [
        ("dead", "connection refused"),
        ("slow", "no answer in 1s"),
    ]
    assert found["notInstalled"] == ["bare"]
    del clusters["slow"]
    home, dead, bare = cli.json("status", *everywhere, exits=1)["clusters"]
    assert ([pool["name"] for pool in home["pools"]], dead["unknown"]) == (["workers"], "connection refused")
    assert not bare["installed"]
    assert cli.error("status", *everywhere) == "error: the status of 1 of 3 clusters is unknown"
    assert "1 of 3 clusters" in cli.error("quarantine", UNSEEN, *everywhere)
    assert banned(world) == [UNSEEN]
    del clusters["dead"]
    assert "workers" in cli("status", *everywhere).stdout
    assert "no cluster has" in cli.error("status", "wrokers", *everywhere)
    del clusters["home"]
    assert "none of the clusters" in cli.error("quarantine", UNSEEN, *everywhere)


def test_clusters_are_asked_at_the_same_time(world, cli, clusters, monkeypatch):
    clusters |= {"second": world, "third": world}
    everyone, connect = asyncio.Barrier(3), fleet.connect

    @asynccontextmanager
    async def together(kubeconfig, context):
        await everyone.wait()
        async with connect(kubeconfig, context) as api:
            yield api

    monkeypatch.setattr(fleet, "connect", together)
    assert len(cli.json("hosts", "--all-contexts")["hosts"]) == 9


def test_a_ban_holds_a_rollout_until_it_is_lifted_and_both_may_be_repeated(world, cli):
    image = world.admin.publish()
    digest = world.admin.release_of(image)

    def result(*words):
        return cli.json("quarantine", *words)["clusters"][0]["result"]

    assert result(f"{REPOSITORY}@{digest}", "--reason", "CVE-1") == "Quarantined"
    assert result(digest[:19]) == "AlreadyQuarantined"
    world.admin.move("workers", image)
    world.settle(200)
    assert world.reboots() == [0, 0, 0]
    assert "CVE-1" in world.message("workers")
    assert [result("--lift", digest), result("--lift", digest)] == ["Lifted", "NotQuarantined"]
    assert len(cli.api.writes) == 2
    world.settle(200)
    assert world.running() == [image] * 3


@pytest.mark.parametrize("of", ["digest", "version", "revision"])
def test_the_command_in_the_message_lifts_the_quarantine(world, cli, of):
    pool = "rockets" if of == "version" else "workers"
    if of == "revision":
        cli("quarantine", world.state(pool).target)
    else:
        world.add_pool("rockets", 2, "bottlerocket")
        world.run(30)
        world.roll_out(pool, Fate.BOOT_LOADER)
    world.settle(200)
    [command] = [each for each in world.message(pool, "Degraded").split("`") if "--lift" in each]
    cli(*command.split()[1:])
    assert banned(world) == []


def test_a_taken_name_and_a_quarantine_on_its_way_out_do_not_stop_a_ban(world, cli):
    world.stop_controller()
    world.admin.put("QuarantinedRelease", "version-1.2.0", {"version": "1.2.0"}, finalizers=[names.FINALIZER])
    assert "holds until" in cli("quarantine", "--lift", "1.2.0").stdout
    assert cli.json("quarantine", "1.2.0")["clusters"][0]["names"] == ["version-1.2.0-2"]


def test_lifting_says_what_still_covers_the_release(world, cli):
    index = world.admin.release_of(FIRST_IMAGE)
    for release in (index, own_digest(world), offer(world, ca="bad")):
        cli("quarantine", release)
    [lifted] = cli.json("quarantine", "--lift", index, exits=1)["clusters"]
    assert (len(lifted["gaps"]), len(lifted["notes"])) == (1, 1)
    cli("quarantine", "--lift", own_digest(world))
    assert "with that revision's files" in cli("quarantine", "--lift", index).stdout


def test_a_ban_says_where_a_pool_names_one_architecture_and_so_escapes_it(world, cli, clusters):
    # The judges know releases only by their index.
    other = clusters["pinned"] = World(judged=False)
    other.add_pool("edge", 1, bootc={"image": f"{REPOSITORY}@{own_digest(world)}"})
    other.run(30)
    home, pinned = cli.json("quarantine", world.admin.release_of(FIRST_IMAGE), "--all-contexts", exits=1)[
        "clusters"
    ]
    assert (home["gaps"], home["hostsRunning"]) == ([], 3)
    assert f"haulout quarantine {own_digest(world)[:19]}" in pinned["gaps"][0]


def test_a_ban_that_is_forbidden_fails_and_one_that_cannot_be_reviewed_stands(world, cli, clusters):
    forbid(world, "QuarantinedRelease", verbs=("create",))
    assert "forbidden" in cli("quarantine", UNSEEN, "--all-contexts", exits=1).stdout
    forbid(world, "ManagedHost")
    assert "ManagedHost is forbidden" in cli("quarantine", UNSEEN, "--all-contexts").stderr
    assert banned(world) == [UNSEEN]


def test_a_short_digest_must_fit_exactly_one(world, cli):
    assert "give the whole digest" in cli.error("quarantine", UNSEEN[:19])
    for last in "12":
        world.admin.put("QuarantinedRelease", last, {"digest": UNSEEN[:-1] + last})
    for words in (("hosts", "--release"), ("quarantine",), ("quarantine", "--lift")):
        assert "fits several digests" in cli.error(*words, UNSEEN[:19])
    assert cli.api.writes == []


def test_an_auth_file_is_used_for_the_look_up_and_never_quoted(world, cli, tmp_path, monkeypatch):
    file, used = tmp_path / "auth.json", []

    async def resolve(image, credentials):
        used.append(credentials.login_for(parse_image(image)).password)
        return Resolved(UNSEEN)

    monkeypatch.setattr(
        registry_options, "Resolver", lambda ca_file, routes: SimpleNamespace(resolve=resolve)
    )
    words = ("hosts", "--release", FIRST_IMAGE, "--registry-auth-file", str(file))
    assert "cannot read the registry auth file" in cli.error(*words)
    file.write_text("hunter2")
    assert cli.error(*words) == f"error: {file} is not JSON (line 1, column 1)"
    file.write_text('{"auths": {"registry.example": {"username": "me", "password": "hunter2"}}}')
    cli(*words)
    assert used == ["hunter2"]


def test_mistakes_on_the_command_line_write_nothing(cli):
    for *words, why in [
        ("hosts", "--release", "", "is not a digest"),
        ("hosts", "--release", "abc", "7 to 64 hex digits"),
        ("hosts", "--release", "x" * 1000, "more than 768"),
        ("hosts", "--release", "workers-1-abcde", "is a revision"),
        ("hosts", "--all-contexts", "--context", "a", "cannot be combined"),
        ("status", "--all-contexts", "--watch", "cannot be combined"),
        ("quarantine", "latest", "is not a digest"),
        ("quarantine", FIRST_IMAGE, "a tag may have moved"),
        ("quarantine", "workers-1-abcde", "--all-contexts", "belongs to one cluster"),
        ("quarantine", UNSEEN, "--reason", "x" * 5000, "more than 4096"),
    ]:
        assert why in " ".join(cli(*words, exits=2).stderr.replace("│", "").split())
    assert "no HostRevision" in cli.error("quarantine", "workers-9-abcde")
    assert cli.api.writes == []


def test_long_names_stay_whole_at_80_columns(world, cli, clusters, monkeypatch):
    context, node = (
        "arn:aws:eks:eu-central-1:123456789012:cluster/payments",
        "ip-10-0-12-345.compute.internal",
    )
    clusters[context] = clusters.pop("home")
    world.add_node(node, labels={"pool": "workers"})
    world.run(30)
    for name, value in {"TTY_COMPATIBLE": "1", "NO_COLOR": "1", "COLUMNS": "80", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    index = world.admin.release_of(FIRST_IMAGE)
    listed = Text.from_ansi(cli("hosts", "--release", index, "--all-contexts").stdout).plain
    done = Text.from_ansi(cli("quarantine", index, "--all-contexts").stdout).plain
    assert {context, node, index[:19]} <= set(listed.split())
    assert {context, f"sha256-{index[7:19]}."} <= set(done.split())
    assert max(map(len, (listed + "\n" + done).splitlines())) <= 80
