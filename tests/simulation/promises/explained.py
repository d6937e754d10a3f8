import re
import string

from haulout.api import names
from haulout.api.pool import HostPool
from tests.simulation.promises.judge import Judge
from tools.reasons import declared_in


def _pattern(template):
    parts = string.Formatter().parse(template)
    return "".join(re.escape(words) + (".*" if fact else "") for words, fact, _, _ in parts)


# A message must hold one of the planner's ways out, or the time at which the wait ends.
_ENDINGS = {
    why.way_out or why.text for why in declared_in("haulout.plan") if why.way_out or "{until}" in why.text
}
_WAY_OUT = re.compile("|".join(sorted(_pattern(each).removeprefix(".*") for each in _ENDINGS)))


class Explained(Judge):
    """Whenever it waits, status says for what, and what would end the wait."""

    promise = "explained"

    def prepare(self):
        self._judged = {}

    def at_rest(self, view):
        for pool in view.all(HostPool):
            # A leader may know more than its watches have told it, so only what is still so is judged.
            if pool is self.world.pool(pool.name) and self._judged.get(pool.name) is not pool:
                self._judged[pool.name] = pool
                self._check(pool)

    def _check(self, pool):
        status = pool.status
        if pool.deleting and names.FINALIZER not in pool.metadata.finalizers:
            return
        current = status.observed_generation == pool.metadata.generation
        self.require(current, f"the status of {pool.name} is about an older spec")
        true = {each.type: each for each in status.conditions if each.status == "True"}
        states = [true[type_] for type_ in ("Ready", "Reconciling", "Stalled") if type_ in true]
        self.require(len(states) == 1, f"{pool.name} is not exactly one of Ready, Reconciling and Stalled")
        unready = None if "Ready" in true else status.condition("Ready")
        for condition in (unready, true.get("Stalled"), true.get("RepairHeld")):
            if condition:
                said = f"{pool.name} has {condition.type}={condition.status}: {condition.message!r}"
                self.require(
                    condition.reason and _WAY_OUT.search(condition.message), f"{said} names no way out"
                )
        for host in status.hosts:
            self.require(
                host.reason and host.message, f"{pool.name} lists {host.name} as {host.step}, with no reason"
            )
