from haulout.api.host import Cause
from haulout.api.pool import HostPool
from tests.simulation.promises.judge import Judge


class Contained(Judge):
    """No host starts on a quarantined release, and none starts anything but a repair while paused."""

    promise = "contained"

    def staging(self, host, earlier):
        goal = host.spec.desired.goal
        if not (earlier and earlier.goal.content == goal.content):
            self.forbid(lambda view: self._objection(view, host, goal, "is told to stage"))

    def slot_given(self, host, earlier):
        self._starts(host, "gets a slot")

    def granted(self, host):
        self._starts(host, "is granted a reboot")

    def _starts(self, host, deed):
        attempt = host.spec.attempt
        if attempt and attempt.cause is not Cause.REPAIR:
            self.forbid(lambda view: self._objection(view, host, attempt.goal, deed))

    def claimed(self, host, claim):
        """A grant that was right when it was given must be withdrawn once the controller knows better."""
        view, attempt = claim.digested, claim.attempt
        if attempt.cause is not Cause.REPAIR and view and view.revision > claim.basis.revision:
            text = self._objection(view, host, attempt.goal, "keeps its grant")
            self.require(not (text and self._objection(self.truth, host, attempt.goal, "")), text)

    def _objection(self, view, host, goal, deed):
        pool = view.get(HostPool, host.spec.pool)
        if pool and pool.spec.rollout.paused:
            return f"{host.name} {deed} while its pool is paused"
        if goal and (quarantine := self.quarantine_on(view, goal)):
            return f"{host.name} {deed} despite quarantine {quarantine.name}"
        return None
