import pytest

from haulout.api import names
from haulout.api.external.bootc_operator import ADOPTED_ANNOTATION, THRESHOLD_ANNOTATION, BootcNodePool
from haulout.api.pool import HostPool
from haulout.integrations.bootc_operator import adopt_bootc_pools, is_adopted
from haulout.plan.core.actions import Delete, ObjectKey
from haulout.plan.core.snapshot import LOADING, Input, RefusedWrite
from haulout.plan.status.pull_secret import secret_to_copy
from tests.support.memory_api import MemoryApi
from tests.support.snapshots import perform, snapshot_of
from tests.unit.peers.support import DENIED, NAMESPACE, NOW, bootc_pool, condition, manifest


class World:
    def __init__(self, *objects):
        self.api, self.notes = MemoryApi(), []
        for obj in objects:
            self.api.put(obj)
        self.settle()

    source = property(lambda self: self.api.peek(BootcNodePool, "workers"))
    pool = property(lambda self: self.api.peek(HostPool, "workers"))

    def writes(self, **options):
        objects = [*self.api.all("BootcNodePool"), *self.api.all("HostPool")]
        return adopt_bootc_pools(snapshot_of(*objects, **options), NOW)

    def settle(self):
        for _ in range(10):
            writes = self.writes()
            assert len({write.object.KIND for write in writes}) == len(writes), "one write an object"
            for write in writes:
                self.notes += write.events
                perform(self.api, write)
        assert not writes

    def edit(self, kind, **patch):
        self.api.merge(kind, "workers", patch)
        self.settle()

    def delete(self, kind):
        self.api.remove(kind, "workers")
        self.settle()

    def report(self, *conditions, **status):
        """As the controller would."""
        status |= {"observedGeneration": self.pool.metadata.generation, "conditions": list(conditions)}
        self.edit(HostPool, metadata={"finalizers": [names.FINALIZER]}, status=status)

    def said(self, type_):
        return next(found for found in self.source.status.conditions if found.type == type_)


def test_every_field_is_mapped_and_follows_edits():
    world = World(
        bootc_pool(
            pullSecretRef={"name": "pull", "namespace": NAMESPACE},
            rollout={"maxUnavailable": "25%", "paused": True, "drainTimeoutSeconds": 90},
            disruption={"rebootPolicy": "AllowSoftReboot"},
        )
    )

    def mapped():
        spec = world.pool.spec
        limits = spec.disruption.max_unavailable, spec.disruption.drain.timeout_seconds
        secret = spec.bootc.pull_secret_ref and spec.bootc.pull_secret_ref.name
        return *limits, spec.disruption.reboot_policy, spec.rollout.paused, secret

    assert is_adopted(world.pool)
    assert mapped() == ("25%", 90, "AllowSoftReboot", True, "pull")
    selector = {"matchLabels": {"pool": None, "rack": "a"}}
    cleared = dict.fromkeys(("pullSecretRef", "rollout", "disruption"))
    world.edit(BootcNodePool, spec={**cleared, "nodeSelector": selector, "image": {"ref": "a.example/b:2"}})
    assert mapped() == (1, 0, "RebootOnly", False, None)
    assert world.pool.spec.node_selector.match_labels == {"rack": "a"}
    assert world.pool.spec.bootc.image == "a.example/b:2"


@pytest.mark.parametrize("nothing", [0, "0%"])
@pytest.mark.parametrize("image", ["registry.example/os:2", "docker://invalid"])
def test_a_budget_of_nothing_pauses_the_pool(nothing, image):
    world = World(bootc_pool(rollout={"maxUnavailable": 3}))
    world.edit(BootcNodePool, spec={"rollout": {"maxUnavailable": nothing}, "image": {"ref": image}})
    assert world.pool.spec.rollout.paused
    world.edit(
        BootcNodePool, spec={"rollout": {"maxUnavailable": 2}, "image": {"ref": "registry.example/os:2"}}
    )
    assert (world.pool.spec.rollout.paused, world.pool.spec.disruption.max_unavailable) == (False, 2)


def test_its_own_fields_are_put_back_and_the_users_stay():
    world = World(bootc_pool())
    mine = {"disruption": {"maxUnavailable": 9, "minReadySeconds": 5}, "deletion": {"thresholdPercent": 70}}
    world.edit(HostPool, spec={**mine, "health": {}, "bootc": {"pollIntervalSeconds": 7}})
    spec = world.pool.spec
    assert (spec.disruption.max_unavailable, spec.disruption.min_ready_seconds) == (1, 5)
    assert (spec.deletion.threshold_percent, spec.bootc.poll_interval_seconds) == (70, 7)
    assert spec.health


def test_status_is_written_only_for_a_generation_that_the_controller_has_seen():
    world = World(bootc_pool())
    assert world.source.status.conditions == ()
    world.report(
        condition("UpToDate", "True", "AllUpdated"), nodeCount=3, targetDigest="a", deployedDigest="a"
    )
    world.edit(BootcNodePool, spec={"image": {"ref": "registry.example/os:2"}})
    assert (world.source.metadata.generation, world.said("UpToDate").observed_generation) == (2, 1)
    world.report(condition("UpToDate", "False", "RolloutInProgress"), targetDigest="b")
    status = world.source.status
    assert (status.observed_generation, world.said("UpToDate").observed_generation) == (2, 2)
    assert (status.node_count, status.updated_count, status.update_available) == (3, 0, True)


def test_a_pull_secret_elsewhere_is_explained_on_both_objects():
    world = World(bootc_pool(pullSecretRef={"name": "pull", "namespace": "bootc"}))
    world.report(condition("Degraded", "False", "Healthy"))
    advice = "Copy Secret bootc/pull to haulout-system/pull"
    assert advice in world.said("Degraded").message
    assert advice in str(secret_to_copy(world.pool, NAMESPACE))
    assert [note.about.KIND for note in world.notes if advice in note.message] == [
        "BootcNodePool",
        "HostPool",
    ]


def test_anothers_host_pool_is_left_alone_even_by_a_deletion():
    spec = {"nodeSelector": {}, "bootc": {"image": "other.example/os"}}
    world = World(manifest(names.API_VERSION, "HostPool", "workers", spec), bootc_pool())
    assert (world.said("Degraded").status, world.said("Degraded").reason) == ("True", "NameConflict")
    world.delete(BootcNodePool)
    assert world.source is None
    assert world.pool.metadata.resource_version == "1"


def test_deletion_waits_for_the_host_pool_which_gets_the_threshold_first():
    world = World(bootc_pool())
    world.report()
    world.api.merge(BootcNodePool, "workers", {"metadata": {"annotations": {THRESHOLD_ANNOTATION: "80"}}})
    world.api.remove(BootcNodePool, "workers")
    assert not any(isinstance(write, Delete) for write in world.writes())
    world.settle()
    assert (world.pool.deleting, world.pool.spec.deletion.threshold_percent) == (True, 80)
    world.report(condition("Deleting", "True", "RollingBack"))
    assert world.said("Deleting").reason == "RollingBack"
    world.edit(HostPool, metadata={"finalizers": None})
    assert (world.source, world.pool) == (None, None)


def test_a_bad_threshold_blocks_the_deletion_and_a_removed_one_is_the_default():
    world = World(bootc_pool())
    world.report()
    world.edit(BootcNodePool, metadata={"annotations": {THRESHOLD_ANNOTATION: "0"}})
    assert world.pool.spec.deletion.threshold_percent == 0
    world.edit(BootcNodePool, metadata={"annotations": {THRESHOLD_ANNOTATION: "most"}})
    world.delete(BootcNodePool)
    assert (world.pool.deleting, world.said("Deleting").reason) == (False, "Blocked")
    world.edit(BootcNodePool, metadata={"annotations": {THRESHOLD_ANNOTATION: None}})
    assert (world.pool.deleting, world.pool.spec.deletion.threshold_percent) == (True, 50)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"rollout": {"maxUnavailable": -1}}, "maxUnavailable is -1"),
        ({"image": {"ref": "docker://os"}}, "scheme"),
        ({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}}, "nodeSelector"),
        ({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}, "needs values"),
    ],
)
def test_an_invalid_spec_is_reported_and_can_still_be_paused_and_deleted(spec, cause):
    world = World(bootc_pool())
    before = world.pool.spec
    world.edit(BootcNodePool, spec=spec)
    assert world.pool.spec == before
    assert cause in world.said("Degraded").message
    world.edit(BootcNodePool, spec={"rollout": {"paused": True}})
    assert world.pool.spec.rollout.paused
    world.delete(BootcNodePool)
    assert (world.source, world.pool) == (None, None)


def test_a_refused_write_is_reported():
    world = World(bootc_pool())
    world.api.merge(BootcNodePool, "workers", {"spec": {"rollout": {"maxUnavailable": 2}}})
    _, status = world.writes(refused={ObjectKey("HostPool", "workers"): RefusedWrite("policy says no", NOW)})
    assert "policy says no" in status.patch["status"]["conditions"][1]["message"]


def test_consent_a_host_pool_that_was_lost_comes_back_as_a_restored_one():
    world = World(bootc_pool())
    assert world.pool.metadata.finalizers == ()
    world.delete(HostPool)
    assert world.pool.metadata.finalizers == (names.FINALIZER,)

    restored = bootc_pool()
    restored["metadata"] |= {"annotations": {ADOPTED_ANNOTATION: "true"}, "finalizers": [names.FINALIZER]}
    assert World(restored).pool.metadata.finalizers == (names.FINALIZER,)


def test_consent_a_host_pool_outlives_a_source_that_vanishes():
    world = World(bootc_pool())
    world.api.merge(BootcNodePool, "workers", {"metadata": {"finalizers": None}})
    world.delete(BootcNodePool)
    assert (world.source, world.pool.deleting) == (None, False)


@pytest.mark.parametrize("pools", [LOADING, DENIED, Input(malformed={"workers": "odd"})])
def test_a_host_pool_that_cannot_be_read_is_not_taken_for_gone(pools):
    world = World(bootc_pool())
    world.api.remove(BootcNodePool, "workers")
    assert world.writes(inputs={HostPool: pools}) == []
