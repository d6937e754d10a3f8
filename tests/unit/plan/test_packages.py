import pytest

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.host import ManagedHost
from haulout.api.policy import QuarantinedRelease
from haulout.api.pool import HostPool
from haulout.api.release import Release
from haulout.api.text import is_name
from haulout.plan.drivers import driver_for
from tests.unit.plan.package_board import NEW, NEWER, OLD, UNKNOWN, WIDE, PackageBoard
from tests.unit.plan.test_remediators import ONLY_FENCING, say

THREE, FIVE = "n1 n2 n3", "n1 n2 n3 n4 n5"
STAYS = {"rebootNeeded": "Yes", "neverCleared": True}
CLOSED = {"rollout": {"windows": [{"start": "02:00", "end": "03:00"}]}}
REPAIRING = WIDE | {"health": {"maxUnhealthy": "100%"}}
any_kernel = pytest.mark.parametrize("kernel", [NEW, OLD, UNKNOWN], ids=["new", "same", "unknown"])


@any_kernel
def test_a_host_that_asks_gets_one_plain_reboot(kernel):
    board = PackageBoard()
    assert (board.says("Ready"), board.slots()) == ("True AllUpdated", [])
    spec = board.install("n2", kernel).host("n2").spec
    assert (spec.attempt.cause, spec.desired, spec.grant.desired) == ("PackageUpdate", None, "")
    assert (spec.grant.kernel, board.cordoned()) == (kernel, ["n2"])
    assert (board.roll(), board.cordoned(), board.says("Ready")) == (["n2"], [], "True AllUpdated")


@any_kernel
def test_one_host_goes_first_and_an_unknown_kernel_is_never_proven(kernel):
    board = PackageBoard(5, WIDE).install(FIVE, kernel)
    assert board.slots() == ["n1"]
    assert len(board.reboot("n1").slots()) == (1 if kernel == UNKNOWN else 4)


def test_the_sentinel_reaches_the_hosts():
    board = PackageBoard(1, {"packages": {"sentinel": {"path": "/run/a"}}})
    assert board.host("n1").spec.sentinel.path == "/run/a"
    assert board.edit({"packages": {"sentinel": None}}).host("n1").spec.sentinel is None


@any_kernel
def test_a_signal_that_is_still_there_stops_until_a_retry(kernel):
    board = PackageBoard(1).install("n1", kernel).reboot("n1", **STAYS)
    assert (board.wait(86400).slots(), board.says("Stalled")) == ([], "True StillAsking")
    assert board.ask("retry", "a:n1").reboot("n1", **STAYS).wait(86400).slots() == []


def test_a_new_request_under_a_signal_that_never_went_gets_its_reboot():
    board = PackageBoard(1).install("n1").reboot("n1", **STAYS)
    assert board.tell("n1", neverCleared=False).slots() == ["n1"]


def test_a_host_that_asks_anew_in_each_boot_is_rebooted_three_times():
    board = PackageBoard(1).install("n1")
    while board.slots() and len(board.reboots) < 9:
        board.reboot("n1", rebootNeeded="Yes")
    assert (len(board.reboots), board.wait(7 * 86400).says("Stalled")) == (3, "True StillAsking")


def test_a_lost_managed_host_does_not_earn_another_reboot():
    board = PackageBoard(1).install("n1").reboot("n1", **STAYS)
    uid = board.host("n1").metadata.uid
    board.api.remove(ManagedHost, "n1")
    assert board.settle().host("n1").metadata.uid != uid
    assert (board.slots(), board.says("Stalled")) == ([], "True StillAsking")


def test_a_host_that_joins_with_an_old_signal_gets_its_one_reboot():
    assert PackageBoard(1).tell("n1", **STAYS).slots() == ["n1"]


def test_reboots_that_clear_no_signal_do_not_walk_through_the_pool():
    board = PackageBoard(5, WIDE).install(FIVE).reboot("n1", **STAYS)
    assert board.slots() == ["n2"]
    assert (board.reboot("n2", **STAYS).slots(), board.says("Stalled")) == ([], "True RebootsDoNotHelp")
    assert sorted(board.tell("n1 n3", nextKernel=NEW).roll()[:2]) == ["n1", "n3"]


def test_a_reboot_opens_the_budget_only_once_its_signal_is_known_to_be_gone():
    board = PackageBoard(5, WIDE).install(FIVE).reboot("n1", rebootNeeded="Unknown", pending=True)
    assert board.slots() == ["n2"]
    assert len(board.tell("n1", rebootNeeded="No", pending=False).slots()) == 4


def test_a_signal_that_returns_after_every_boot_is_not_followed_for_ever():
    board = PackageBoard(1)
    for _ in range(6):
        board.wait(600).install("n1").roll()
    assert (len(board.reboots), board.says("Stalled")) == (3, "True StillAsking")


def test_daily_updates_each_get_their_reboot():
    board = PackageBoard(1)
    for _ in range(5):
        board.wait(86400).install("n1").roll()
    assert len(board.reboots) == 5


@pytest.mark.parametrize("manager", ["Running", "Interrupted", "Unknown"])
@pytest.mark.parametrize("cause", ["asks", "reboot", "repair"])
def test_no_slot_while_the_package_manager_is_not_idle(manager, cause):
    board = PackageBoard(5, {"health": {}}).tell("n1", manager=manager)
    if cause == "asks":
        board.install("n1")
    elif cause == "reboot":
        board.ask("reboot", "a:n1")
    else:
        board.set_condition("n1", "False")
    board.settle().wait(3 * 3600)
    assert (board.slots(), f"PackageManager{manager}" in board.reasons("n1")) == ([], True)
    assert board.pool().status.condition("Stalled").status == str(manager != "Running" or cause == "repair")
    assert board.tell("n1", manager="Idle").slots() == ["n1"]


@pytest.mark.parametrize(
    "change", [{"manager": "Running"}, {"rebootNeeded": "Unknown"}, {"rebootNeeded": "No"}]
)
def test_a_drain_ends_without_a_grant_if_the_host_changes(change):
    board = PackageBoard(2)
    board.add_pod("n1")
    assert board.install("n1").at("Draining") == ["n1"]
    board.tell("n1", **change)
    assert (board.slots(), board.cordoned()) == ([], [])


def test_a_grant_is_only_for_the_kernel_that_got_the_slot():
    board = PackageBoard(1).ban(NEWER).install("n1", NEW)
    assert (board.at("Granted"), board.tell("n1", nextKernel=NEWER).slots()) == (["n1"], [])


def test_an_interrupted_package_manager_surfaces_with_no_request():
    board = PackageBoard().tell("n2", manager="Interrupted", managerDetail="run dpkg --configure -a")
    assert board.says("Stalled") == "True PackageManagerInterrupted"
    assert "dpkg --configure -a" in board.message("Degraded")


def test_an_unknown_answer_reboots_nothing_and_calls_for_a_person_in_time():
    board = PackageBoard().tell("n2", rebootNeeded="Unknown", signal="dnf is missing")
    assert (board.slots(), board.pool().status.reboots_needed.unknown_count) == ([], 1)
    assert (board.says("Stalled"), "dnf is missing" in board.message("Degraded")) == ("False None", True)
    assert board.wait(901).says("Stalled") == "True HostErrorPersists"


def test_a_command_that_has_yet_to_answer_is_no_trouble():
    board = PackageBoard().tell("n2", rebootNeeded="Unknown", pending=True, signal="dnf has not answered yet")
    assert (board.slots(), board.reasons("n2")) == ([], ["AwaitingSignal"])
    assert (board.wait(901).says("Degraded"), board.says("Stalled")) == ("False Healthy", "False None")


@pytest.mark.parametrize(
    "kernels",
    [[NEW] * 5, [UNKNOWN] * 5, [UNKNOWN, *[NEW] * 4], [NEW, *[UNKNOWN] * 4], [OLD] * 5],
    ids=["known", "unknown", "unknown first", "known first", "other packages"],
)
@pytest.mark.parametrize("pools", [1, 2])
def test_what_does_not_boot_reaches_two_hosts(kernels, pools):
    board = PackageBoard(5, WIDE)
    if pools == 2:
        board.add_pool("more", ["x1", "x2", "x3", "x4", "x5"], WIDE)
    for number, kernel in enumerate(kernels, 1):
        for prefix in "nx"[:pools]:
            board.report(f"{prefix}{number}", packages={"rebootNeeded": "Yes", "nextKernel": kernel})
    # Other packages have no name by which pools could compare them.
    assert len(board.settle().hang_all()) == (2 * pools if OLD in kernels else 2)
    assert OLD not in board.quarantined()
    assert (board.says("UpToDate"), board.says("Degraded")) == ("False Halted", "True RolloutHalted")
    assert "no rollback" in board.message("Stalled")


def test_successes_between_failures_do_not_excuse_an_unknown_kernel():
    board = PackageBoard(4, WIDE | {"crashTolerance": {"sampleSize": 2}}).install("n1 n2 n3 n4", UNKNOWN)
    board.hang("n1").reboot("n2")
    assert board.hang_all() == ["n3"]


def test_a_bad_kernel_holds_only_the_hosts_that_would_boot_it():
    board = PackageBoard(5).install(THREE, NEW).install("n4 n5", NEWER)
    assert board.roll(falls_back=["n1", "n2"]) == ["n1", "n2", "n4", "n5"]
    assert (board.quarantined(), board.cordoned(), board.says("Stalled")) == ([NEW], [], "True Quarantined")
    assert "n1, n2 fell back" in board.message("Stalled")
    assert "undo" not in board.message("Stalled")
    assert (board.install(THREE, NEWER).roll(), board.says("Ready")) == (THREE.split(), "True AllUpdated")


def test_one_dead_host_that_uses_up_the_budget_quarantines_its_kernel():
    assert PackageBoard().install(THREE, NEW).hang("n1").quarantined() == [NEW]


def test_a_kernel_that_shows_itself_only_after_the_reboot_is_judged():
    board = PackageBoard(5, WIDE).install(FIVE, UNKNOWN)
    for node in ("n1", "n2"):
        board.reboot(node, into=NEW, ready="False").wait(1801)
    assert (board.quarantined(), board.slots()) == ([NEW], [])


def test_a_host_that_fell_back_is_tried_again_only_on_a_retry():
    board = PackageBoard().install("n1", NEW).reboot("n1", falls_back=True)
    assert (board.host("n1").spec.last_outcome.result, board.says("Stalled")) == (
        "FellBack",
        "True HostFailed",
    )
    assert board.ask("reboot", "a:n1").slots() == []
    board.ask("cancel", "b")
    assert (board.ask("retry", "c").roll(), board.says("Ready")) == (["n1"], "True AllUpdated")


def test_lifting_a_quarantine_lets_the_other_hosts_go():
    board = PackageBoard().install(THREE, NEW)
    board.roll(falls_back=["n1", "n2"])
    board.api.remove(QuarantinedRelease, board.api.all(QuarantinedRelease)[0].name)
    assert (board.settle().roll(), board.quarantined()) == (["n3"], [])


@pytest.mark.parametrize(
    ("banned", "kernel", "held"),
    [
        (NEW, NEW, True),
        (OLD, OLD, True),
        (NEW, UNKNOWN, True),
        (NEW, NEWER, False),
        ("6.1.0-9", UNKNOWN, False),
        ("1.20.3", UNKNOWN, False),
    ],
)
@pytest.mark.parametrize("cause", ["asks", "reboot", "repair"])
def test_no_cause_reboots_a_host_into_a_quarantined_kernel(banned, kernel, held, cause):
    board = PackageBoard(5, {"health": {}}).ban(banned).tell("n1", nextKernel=kernel)
    if cause == "asks":
        board.install("n1", kernel)
    elif cause == "reboot":
        board.ask("reboot", "a:n1").ask("expedite", "b")
    else:
        board.set_condition("n1", "False")
        board.settle().wait(301)
    assert (board.slots(), "Quarantined" in board.reasons("n1")) == ([] if held else ["n1"], held)


def sicken(board, nodes):
    for node in nodes.split():
        board.set_condition(node, "False")
    return board.settle().wait(301)


def lose(board, nodes):
    """They claim their reboots, and are not heard of again."""
    for node in nodes.split():
        board.claim(node).set_condition(node, "Unknown")
    return board.wait(1801).wait(1801)


@pytest.mark.parametrize(
    ("kernels", "asks", "threshold", "slots"),
    [
        ([NEW] * 4, "Yes", 2, 2),
        ([NEW] * 4, "No", 2, 2),
        ([NEW] * 4, "Yes", 3, 3),
        ([UNKNOWN] * 4, "Yes", 2, 2),
        ([UNKNOWN, NEW, NEW, UNKNOWN], "Yes", 2, 2),
        ([NEW, NEW, NEWER, NEWER], "Yes", 2, 4),
        ([OLD] * 4, "Yes", 2, 4),
        ([UNKNOWN] * 4, "No", 2, 4),
    ],
)
def test_repairs_put_no_more_hosts_at_stake_than_the_threshold(kernels, asks, threshold, slots):
    board = PackageBoard(5, REPAIRING | CLOSED | {"crashTolerance": {"failureThreshold": threshold}})
    for number, kernel in enumerate(kernels, 1):
        board.tell(f"n{number}", rebootNeeded=asks, nextKernel=kernel)
    assert len(sicken(board, "n1 n2 n3 n4").slots()) == slots
    assert ("KernelUnproven" in board.reasons("n4"), board.says("Stalled")) == (slots < 4, "False None")


def test_updates_and_repairs_count_together():
    board = PackageBoard(5, REPAIRING).tell("n2 n3", nextKernel=NEW).install("n1", NEW).claim("n1")
    assert sicken(board, "n2 n3").slots() == ["n1", "n2"]
    board = sicken(PackageBoard(5, REPAIRING).tell("n2 n3", nextKernel=NEW), "n2 n3")
    assert (board.install("n1", NEW).slots(), board.reasons("n1")) == (["n2", "n3"], ["KernelUnproven"])


def test_a_kernel_that_arrives_during_the_drains_of_repairs_reaches_two_hosts():
    board = PackageBoard(5, REPAIRING | CLOSED)
    for node in THREE.split():
        board.add_pod(node, f"web-{node}")
    assert sicken(board, THREE).at("Draining") == THREE.split()
    assert board.install(THREE, NEW).slots() == ["n1", "n2"]


def test_a_grant_that_no_agent_claims_puts_nothing_at_stake():
    board = sicken(PackageBoard(5, REPAIRING | CLOSED).install(THREE, NEW), THREE)
    assert board.wait(31).slots() == ["n3"]


@pytest.mark.parametrize("kernel", [NEW, UNKNOWN], ids=["new", "unknown"])
@pytest.mark.parametrize("way_out", ["another kernel", "skip", "delete and retry"])
def test_hosts_lost_in_repairs_stall_the_pool_with_a_way_out(kernel, way_out):
    board = lose(sicken(PackageBoard(5, REPAIRING | CLOSED).install(THREE, kernel), THREE), "n1 n2")
    assert (board.slots(), board.says("Stalled")) == ([], "True KernelUnproven")
    if way_out == "another kernel":
        board.tell("n3", nextKernel=OLD)
    elif way_out == "skip":
        board.api.merge(Node, "n1", {"metadata": {"labels": {names.SKIP_LABEL: "true"}}})
    else:
        board.api.remove(Node, "n1")
        assert board.settle().wait(60).slots() == []  # A cloud deletes such Nodes too.
        board.ask("retry", "a")
    assert "n3" in board.settle().slots()


@pytest.mark.parametrize("kernel", [NEW, UNKNOWN], ids=["new", "unknown"])
def test_a_person_can_let_others_follow_hosts_that_an_update_has_left_down(kernel):
    board = PackageBoard(5, WIDE).install(FIVE, kernel)
    assert board.hang_all() == ["n1", "n2"]
    if kernel:
        board.api.remove(QuarantinedRelease, board.api.all(QuarantinedRelease)[0].name)
    else:
        board.ask("retry", "a")
    assert "n3" in board.settle().slots()


@pytest.mark.parametrize(("for_good", "remembered"), [("False", ["n1"]), ("True", [])])
def test_a_machine_that_its_remediator_replaces_was_not_lost_to_a_kernel(for_good, remembered):
    board = PackageBoard(5, ONLY_FENCING | CLOSED).install("n1", NEW)
    board.put("FenceTemplate", "ipmi", {"template": {"spec": {}}}, namespace="ops")
    board.set_condition("n1", "Unknown")
    say(board.settle().wait(301), PermanentNodeDeletionExpected=for_good).api.remove(Node, "n1")
    assert [each.node for each in board.settle().state().lost_in_repairs] == remembered


def test_requested_reboots_into_a_new_kernel_are_judged_too():
    board = PackageBoard(5, WIDE).tell(FIVE, nextKernel=NEW).ask("reboot", "a")
    assert (len(board.hang_all()), board.quarantined()) == (2, [NEW])


def test_one_reboot_serves_both_the_host_and_a_request():
    board = PackageBoard(2, {"rollout": {"paused": True}}).install("n1", NEW).ask("reboot", "a")
    assert board.edit({"rollout": {"paused": False}}).roll() == ["n1", "n2"]


def test_failures_of_other_packages_halt_the_pool_until_a_retry():
    board = PackageBoard(5, WIDE).install(FIVE)
    assert (board.hang_all(), board.quarantined()) == (["n1", "n2"], [])
    assert board.says("Stalled") == "True PackageUpdatesFailed"
    assert board.ask("retry", "a").roll() == ["n3", "n4", "n5"]


def test_a_kernel_that_the_whole_pool_has_run_is_not_quarantined():
    board = PackageBoard(5, WIDE).install(FIVE, NEW)
    board.roll()
    assert board.install(FIVE, OLD).roll(falls_back=["n1", "n2"])[:2] == ["n1", "n2"]
    assert board.quarantined() == []


def test_hosts_whose_nodes_a_cloud_deletes_still_count():
    board = PackageBoard(5).install(FIVE, NEW)
    for node in ("n1", "n2"):
        board.claim(node).api.remove(Node, node)
        board.settle()
    assert (board.quarantined(), board.slots()) == ([NEW], [])


@any_kernel
def test_a_pool_goes_after_its_canary_has_soaked(kernel):
    board = PackageBoard(2)
    board.add_pool("rest", ["x1"], {"rollout": {"after": [{"pool": "workers", "soakSeconds": 600}]}})
    assert board.install("n1 n2 x1", kernel).roll() == ["n1", "n2"]
    assert (board.wait(590).slots(), board.reasons("x1", "rest")) == ([], ["AfterPool"])
    assert board.wait(20).slots() == ["x1"]


def test_a_kernel_that_only_some_of_the_canary_runs_has_not_soaked():
    board = PackageBoard(2)
    board.add_pool("rest", ["x1"], {"rollout": {"after": [{"pool": "workers"}]}})
    assert board.install("n1 x1", NEW).roll() == ["n1"]
    assert board.ask("reboot", "a", "rest").slots() == []
    assert board.ask("expedite", "b", "rest").slots() == ["x1"]


def mixed_canary(other):
    board = PackageBoard(2)
    board.report("n2", booted={"version": other}, packages={"nextKernel": other})
    board.add_pool("rest", ["x1"], {"rollout": {"after": [{"pool": "workers", "soakSeconds": 600}]}})
    return board


@pytest.mark.parametrize("other", ["5.14.0-427.13.1.el9_4.x86_64", "6.12.43+deb13-amd64", "6.1.0-37-amd64"])
def test_a_canary_host_with_another_kind_of_kernel_does_not_hold_one_that_it_will_never_get(other):
    board = mixed_canary(other)
    assert board.install("n1 x1", NEW).roll() == ["n1"]
    assert (board.wait(590).slots(), board.wait(20).slots()) == ([], ["x1"])


def test_a_canary_host_that_fell_back_from_another_kind_of_kernel_holds_it():
    board = mixed_canary("6.1.0-37-amd64")
    assert board.install("n1 n2 x1", NEW).roll(falls_back=["n2"]) == ["n1", "n2"]
    assert board.wait(700).slots() == []


def test_an_expedite_covers_only_the_hosts_that_were_waiting():
    board = PackageBoard(2, CLOSED).install("n1")
    assert (board.slots(), board.ask("expedite", "a").roll()) == ([], ["n1"])
    assert (board.install("n2").slots(), board.reasons("n2")) == ([], ["OutsideWindow"])


def test_an_undo_is_refused_with_the_way_out():
    (request,) = PackageBoard().ask("undo", "a").pool().status.requests
    assert "change the packages on the hosts" in request.refusal


def test_deleting_the_pool_reboots_nobody_and_leaves_nothing():
    board = PackageBoard().install(THREE, NEW)
    board.api.remove(HostPool, "workers")
    board.settle()
    assert (board.pool(), board.api.all(ManagedHost), board.traces("n1")) == (None, [], {})


def test_the_status_lists_the_longest_waits_and_does_not_grow():
    board = PackageBoard(23, CLOSED).install("n9", NEW, [f"lib{number}" for number in range(32)])
    since = board.host("n9").spec.asking.since
    board.wait(60).install(" ".join(f"n{number}" for number in range(1, 23) if number != 9))
    needed = board.pool().status.reboots_needed
    first = needed.hosts[0]
    assert (needed.count, len(needed.hosts), first.name, first.since) == (22, 20, "n9", since)
    assert (first.kernel, len(first.packages), first.more_packages) == (NEW, 5, 27)


def test_every_kernel_gets_a_valid_name_of_its_own():
    kernels = [NEW, NEW.replace("+", "-"), "5.14.0-427.el9.x86_64", "6.6.8+", "6.6.8", "6.1.0-Foo._~x"]
    names = {driver_for("packages").quarantine_for(Release(version=each))[0] for each in kernels}
    assert len(names) == len(kernels)
    assert all(map(is_name, names))
