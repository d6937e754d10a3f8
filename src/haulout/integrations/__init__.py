"""Pure decisions about objects of other projects' kinds. Only the controller makes them."""

from haulout.integrations.bootc_operator import adopt_bootc_pools
from haulout.integrations.nhc import pause_health_checks
from haulout.integrations.pull_secrets import allow_pull_secrets
from haulout.plan.model.cluster import Pass
from haulout.plan.model.upgrades import Upgrades
from haulout.plan.reconcile import Integration


def _node_health_checks(run: Pass, upgrades: Upgrades) -> None:
    writes, wake = pause_health_checks(run.snapshot, upgrades, run.now)
    run.plan.wake_at(wake)
    for write in writes:
        run.write(write)


def _bootc_operator(run: Pass, upgrades: Upgrades) -> None:
    if run.snapshot.settings.adopt_bootc_pools:
        for write in adopt_bootc_pools(run.snapshot, run.now):
            run.write(write)


def _pull_secrets(run: Pass, upgrades: Upgrades) -> None:
    run.write(allow_pull_secrets(run.snapshot))


INTEGRATIONS: tuple[Integration, ...] = (_node_health_checks, _bootc_operator, _pull_secrets)
