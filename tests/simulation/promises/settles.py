from haulout.api.pool import HostPool
from tests.simulation.promises.judge import Judge, members


class Settles(Judge):
    """When faults stop it converges or halts with a reason. `World.finish` requires the silence."""

    promise = "settles"

    def at_the_end(self):
        for pool in self.world.api.all(HostPool):
            true = {each.type: each for each in pool.status.conditions if each.status == "True"}
            if "Ready" in true:
                self.require(not pool.deleting, f"{pool.name} is never deleted")
                self._check_converged(pool)
            elif "Stalled" not in true:
                said = pool.status.condition("Ready")
                self.require(
                    said and self._waits_on_others(pool, said),
                    f"{pool.name} never ends: {said and said.message}",
                )

    def _check_converged(self, pool):
        """Ready has to be true of the machines, not only of the reports."""
        target = self.revision(self.world.state(pool.name).target)
        for node, host in members(self.truth, pool):
            self.require(
                not (host and host.spec.attempt), f"{pool.name} is Ready, and {node.name} holds a slot"
            )
            machine = self.world.nodes[node.name]
            if target and host and machine.agent:
                wanted = target.goal.release.id, {file.path: file.content for file in target.spec.files}
                runs = machine.machine.release, self.promises.files_in_effect(machine)
                self.require(runs == wanted, f"{pool.name} is Ready, and {node.name} runs {runs}")
            self.require(
                target or pool.spec.external or pool.spec.packages, f"{pool.name} is Ready without a target"
            )

    def _waits_on_others(self, pool, condition):
        """It may wait without end for what is not a person's to give: another pool, or an update wave."""
        earlier = [self.world.pool(after.pool) for after in pool.spec.rollout.after]
        return any(other and f"pool {other.name}" in condition.message.lower() for other in earlier)
