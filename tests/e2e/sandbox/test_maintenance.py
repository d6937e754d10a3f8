"""Maintenance under the real controller, asked for by someone who has only the role for that."""

from haulout.api import names
from tests.e2e.install.objects import person
from tests.support.waiting import eventually


def test_someone_with_only_the_maintenance_role_borrows_a_node(sandbox, cluster, kubectl, haulout):
    node, _ = sandbox.add_hosts("workers", 2)
    sandbox.begin(spare_replicas=4)
    sandbox.create_pool("workers", external={})
    cluster.apply(*person("maintenance"))
    sandbox.until_ready("workers")
    technician = f"--kubeconfig={cluster.kubeconfig_for('maintenance')}"

    def conditions():
        return {each["type"]: each for each in kubectl.json("get", "node", node)["status"]["conditions"]}

    before = conditions()
    assert haulout.json(technician, "maintenance", "start", node, "--reason", "Replace a disk")["ready"]
    during = conditions()
    assert [during[each]["status"] for each in names.LIFECYCLE_CONDITIONS] == ["True", "False", "True"]
    assert during["Ready"].keys() == before["Ready"].keys()
    assert f"{node}: cordon" in sandbox.witness.traces()
    assert "Replace a disk" in haulout("maintenance", "list", technician).stdout

    haulout("maintenance", "end", node, technician)
    eventually(lambda: conditions().keys() == before.keys())
    assert kubectl.json("get", "hostmaintenances")["items"] == []
    assert not sandbox.witness.out()
