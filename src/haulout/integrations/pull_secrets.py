"""Keeps the agents' Role in step with the pull Secrets that pools name. Agents can read no other Secret."""

import msgspec

from haulout.api import names
from haulout.api.external.access import PolicyRule, Role
from haulout.api.pool import HostPool
from haulout.plan.core.actions import Patch
from haulout.plan.core.snapshot import Snapshot
from haulout.plan.drivers import driver_for


def allow_pull_secrets(snapshot: Snapshot) -> Patch | None:
    namespace, pools = snapshot.settings.namespace, snapshot.read(HostPool)
    roles = snapshot.read(Role, namespace, fields=f"metadata.name={names.PULL_SECRETS_ROLE}")
    role = roles.get(f"{namespace}/{names.PULL_SECRETS_ROLE}")
    if role is None or not (roles.known and pools.known):
        return None
    present = role.rules or ()
    wanted = {
        secret.name for pool in pools if (secret := driver_for(pool.spec.driver).pull_secret(pool.spec))
    }
    if pools.malformed:  # Such a pool may name any of them.
        wanted.update(name for rule in present for name in rule.resource_names)
    # A rule with no names would allow every Secret.
    rules = (PolicyRule(("get",), ("",), ("secrets",), tuple(sorted(wanted))),) if wanted else ()
    return None if rules == present else Patch(role, {"rules": msgspec.to_builtins(rules) or None})
