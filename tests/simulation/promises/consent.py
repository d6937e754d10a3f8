from collections import Counter

from haulout.api.external.core import Node
from haulout.api.host import Cause, ManagedHost, Step
from haulout.api.pool import HostPool, RequestKind
from haulout.api.state import HostPoolState
from haulout.sandbox.hosts.machine import Why
from haulout.sandbox.hosts.packages import PackageMachine
from tests.simulation.promises.judge import Judge, has_symptom, members


class Consent(Judge):
    """A host reboots only for a listed cause.

    A chain of three links: a target moves only for its owner, a grant follows from the target or from a
    request, and the machine boots exactly what was granted.
    """

    promise = "consent"

    def prepare(self):
        self._requests = Counter()
        """Reboots asked for, by pool and by node."""
        self._tokens = set()
        self._served = Counter()
        self._reboot_tokens = {}
        """By grant: the request that it serves."""
        self._rebooted_for = set()
        self._restored = {}
        """By UID: each image and set of files that a restored pool has had, until it has a target again."""
        self.ledger.listen("HostPool", self._pool_written)
        self.ledger.listen("HostPoolState", self._state_written)
        self.ledger.listen("ManagedHost", self._host_written)

    def _pool_written(self, entry):
        old, new = entry.both(HostPool)
        if new is None:
            return
        if old is None and (new.metadata.finalizers or self._has_anothers_state(new)):
            self._restored[new.metadata.uid] = set()
        if (written := self._restored.get(new.metadata.uid)) is not None:
            written.add(_frozen(*_owner_inputs(new)))
        key = RequestKind.REBOOT.annotation
        token = new.metadata.annotations.get(key)
        if old and token and token not in self._tokens:
            self._tokens.add(token)
            self._requests[token.partition(":")[2] or new.name] += 1

    def _has_anothers_state(self, new_pool):
        state = self.truth.get(HostPoolState, new_pool.name)
        return state is not None and state.spec.sequence > 0

    def _state_written(self, entry):
        old, new = entry.both(HostPoolState)
        if old and new and new.spec.target and new.spec.target != old.spec.target:
            self.forbid(lambda view: self._unasked(view, entry.key, old.spec, self.revision(new.spec.target)))
            self._restored.pop(new.spec.pool_uid, None)

    def _unasked(self, view, name, state, new):
        pool, old = view.get(HostPool, name), state.target and self.revision(state.target)
        if pool is None:
            return f"the target of {name} moves, and there is no such pool"
        undo = pool.metadata.annotations.get(RequestKind.UNDO.annotation, "").partition(":")[0]
        if (
            (old and old.goal.content == new.goal.content)
            or pool.spec.rollout.approved_revision == new.name
            or (undo and all(request.token != undo for request in state.requests))
        ):
            return None
        source, files = _owner_inputs(pool)
        if not old and pool.metadata.uid in self._restored:
            nodes = [self.world.nodes[node.name] for node, _ in members(view, pool)]
            expected = new.goal.release.id, _contents(new.spec.files)
            if all((node.machine.release, self.promises.files_in_effect(node)) == expected for node in nodes):
                return None
            if self._restored[pool.metadata.uid] == {_frozen(source, files)}:
                return f"restored pool {name} takes {new.name}, which its hosts do not run"
        owner = new.spec.owner
        if old and (owner.release.id, owner.files) == (old.spec.owner.release.id, old.spec.owner.files):
            if pool.spec.rollout.platform_changes == "Apply" and new.spec.platform != old.spec.platform:
                return None
            return f"{name} takes the platform's change {new.name} without approval"
        if _contents(owner.files) != files or owner.release.id not in self.world.admin.meanings[source]:
            return f"{name} takes {new.name}, which is not what its owner wrote"
        return None

    def granted(self, host):
        if host.spec.attempt:
            self.forbid(lambda view: self._causeless(view, host))
            if host.spec.attempt.cause is Cause.REBOOT and not host.status.agent.unwanted_files:
                self._reboot_tokens[host.spec.grant] = standing_request(
                    self.decided_on, host, RequestKind.REBOOT
                )
                self.forbid(
                    lambda view: (
                        not standing_request(view, host, RequestKind.REBOOT)
                        and f"{host.name} is granted a reboot that nobody asked for, or that was cancelled"
                    )
                )

    def claimed(self, host, claim):
        token, heard = self._reboot_tokens.get(claim.grant), claim.digested
        if token and heard and any(each.token == token for each in _requests(heard, host)):
            stands = standing_request(heard, host, RequestKind.REBOOT) or host.status.agent.unwanted_files
            self.require(stands, f"{host.name} keeps its grant after the reboot was cancelled")

    def _host_written(self, entry):
        old, new = entry.both(ManagedHost)
        if not (old and new and entry.author.role == "controller"):
            return
        attempt, served = new.spec.attempt, self.promises.requested_repairs
        if attempt and attempt.cause is Cause.REPAIR and new.spec.repaired_serial != old.spec.repaired_serial:
            token = standing_request(self.decided_on, new, RequestKind.REPAIR)
            self.require(token not in served, f"one request repairs {new.name} a second time")
            self.forbid(
                lambda view: (
                    not standing_request(view, new, RequestKind.REPAIR)
                    and f"{new.name} serves a repair that nobody asked for, or that was cancelled"
                )
            )
            served[token] = attempt.id

    def repairing(self, host):
        def objection(view):
            pool, node = view.get(HostPool, host.spec.pool), view.get(Node, host.name)
            if not (pool and pool.spec.health and not pool.spec.health.paused):
                return f"{host.name} is repaired, and its pool wants no repairs"
            attempt, served = host.spec.attempt, self.promises.requested_repairs
            token = standing_request(view, host, RequestKind.REPAIR)
            if attempt and (
                attempt.id in served.values()
                or (attempt.step is Step.DRAINING and token and token not in served)
            ):
                return None
            if node and node.has("Ready") and not has_symptom(node, pool.spec.health):
                return f"{host.name} is repaired, and is healthy"
            return None

        self.forbid(objection)

    def _causeless(self, view, host):
        attempt, name = host.spec.attempt, host.spec.pool
        pool, state = view.get(HostPool, name), view.get(HostPoolState, name)
        if not (pool and state and state.spec.pool_uid == pool.metadata.uid):
            return f"{host.name} is granted a reboot by a pool that is gone or newly restored"
        if attempt.goal is None or attempt.cause is Cause.PACKAGE_UPDATE:
            return None
        target = self.revision(state.spec.target)
        if attempt.cause is Cause.UPDATE:
            wanted = target and target.goal.content == attempt.goal.content
            return (
                None if wanted else f"{host.name} is granted {attempt.goal.revision}, which is not the target"
            )
        tripped = (
            pool.spec.crash_tolerance.on_trip == "Rollback"
            and target
            and self.quarantine_on(view, target.goal)
        )
        if not (pool.deleting or tripped):
            return f"{host.name} is rolled back with no deletion or quarantine that calls for it"
        if state.spec.deployed:
            right = self.revision(state.spec.deployed).goal.content == attempt.goal.content
        else:
            boots = self.world.nodes[host.name].machine.boots
            right = any(self._release_of(attempt.goal, boot.release) for boot in boots)
        return (
            None
            if right
            else f"{host.name} is rolled back to {attempt.goal.release.id}, which was never deployed"
        )

    def _release_of(self, goal, release):
        """Whether the goal names a machine's release, perhaps by the digest of its architecture."""
        return release == self.world.admin.index_of.get(goal.release.id, goal.release.id)

    def rebooting(self, node, claim):
        if not claim:
            return
        attempt, machine = claim.attempt, node.machine
        unchanged = (machine.next_release, node.files) == (
            machine.release,
            self.promises.files_in_effect(node),
        )
        if isinstance(machine, PackageMachine):
            pass  # Any reboot starts its next kernel. PackageConsent compares that with the grant.
        elif (goal := attempt.goal) is None:
            self.require(unchanged, f"a plain reboot of {node.name} applies a release or files")
        else:
            files = _contents(self.revision(goal.revision).spec.files) if goal.files_digest else {}
            right = self._release_of(goal, machine.next_release) and node.files == files
            self.require(
                right, f"{node.name} reboots into {machine.next_release} with {node.files}, not its goal"
            )
            self.require(not unchanged or self._retried(claim.host), f"{node.name} reboots into what it runs")
        if token := self._reboot_tokens.get(claim.grant):
            use = node.name, token
            self.require(use not in self._rebooted_for, f"one request reboots {node.name} a second time")
            self._rebooted_for.add(use)
        if attempt.cause is Cause.REBOOT and node.booted_files == node.files:
            self._served[node.name] += 1
            asked = self._requests[node.name] + self._requests[claim.host.spec.pool]
            self.require(
                self._served[node.name] <= asked, f"{node.name} is rebooted more often than was asked"
            )

    def reverting(self, node, claim):
        """The one reboot without a grant of its own: back to where the update began, for want of an agent."""
        machine, name = node.machine, node.name
        self.require(claim and claim.grant.revert, f"{name} reverts, and no grant allowed that")
        self.require(node.agent_ran_in != machine.boot, f"{name} reverts although its agent has run")
        if claim:
            back = machine.next_release == claim.release_before
            self.require(back, f"{name} reverts to {machine.next_release}, which it did not run before")

    def _retried(self, host):
        """A retry, a lifted quarantine or a deleted ManagedHost: each tries a failed host once more."""
        pool = self.world.pool(host.spec.pool)
        return (
            (pool and RequestKind.RETRY.annotation in pool.metadata.annotations)
            or any(not entry.author.is_haulout for entry in self.ledger.history("ManagedHost", host.name))
            or any(entry.kind == "QuarantinedRelease" and entry.new is None for entry in self.ledger.entries)
        )

    def rebooted_by_another(self, node, claim):
        machine = node.machine
        if claim or machine.stopping_for is not Why.ADMINISTRATOR or getattr(machine, "units", None):
            return
        applies = machine.next_release == machine.staged_release != machine.release
        self.require(not applies, f"an unplanned reboot of {node.name} applies {machine.next_release}")

    def booted(self, node):
        """A pull that was running at the shutdown is locked only then, so it is judged by what boots."""
        before, boot = node.machine.boots[-2:]
        claim = self.promises.claims.get(node.name)
        granted = claim and claim.grant.boot == before.id
        new = all(boot.release != earlier.release for earlier in node.machine.boots[:-1])
        new = new and not isinstance(node.machine, PackageMachine)
        self.require(granted or not new, f"{node.name} boots {boot.release} with no grant")


def _requests(view, host):
    state = view.get(HostPoolState, host.spec.pool)
    return state.spec.requests if state else ()


def standing_request(view, host, kind):
    """The token of the latest such request for the host, unless a cancel has followed it."""
    for request in reversed(_requests(view, host)):
        if (
            request.kind in (kind, RequestKind.CANCEL)
            and request.subject in ("", host.name)
            and not request.refusal
        ):
            return request.token if request.kind is kind else None
    return None


def _contents(files):
    return {file.path: file.content for file in files}


def _frozen(source, files):
    return source, frozenset(files.items())


def _owner_inputs(pool):
    spec = pool.spec
    if spec.bootc:
        return spec.bootc.image, _contents(spec.bootc.files)
    return spec.bottlerocket and spec.bottlerocket.version, {}
