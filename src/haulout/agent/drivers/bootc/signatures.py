"""Pulling on a host that enforces its container signature policy.

bootc refuses such a pull if the policy accepts anything by default. Fedora CoreOS ships exactly that
combination, and shows a strict policy to rpm-ostree alone. Haulout shows the same one to its own pulls.
"""

import msgspec
from msgspec import Struct

from haulout.agent.failures import HostFailure
from haulout.agent.filesystem import FileSystem, resolve
from haulout.api.agent_report import ErrorReason

_POLICIES = ("/etc/containers/policy.json", "/usr/share/containers/policy.json")
_COREOS_POLICY = "/usr/lib/coreos/coreos-containers-policy.json"


class _Requirement(Struct, frozen=True):
    type: str


class _Policy(Struct):
    default: list[_Requirement] = []
    transports: dict[str, dict[str, list[_Requirement]]] = {}


_ACCEPT_ANYTHING = [_Requirement("insecureAcceptAnything")]


def policy_properties(disk: FileSystem) -> tuple[str, ...]:
    """The unit properties that an enforcing pull needs. Raises a refusal if no such pull can work."""
    found = ((path, policy) for path in _POLICIES if (policy := _read(disk, path)))
    path, policy = next(found, ("", _Policy()))
    if policy.default != _ACCEPT_ANYTHING:
        return ()
    # Another policy in its place would switch off any rules that the host's owner has added.
    has_rules = any(
        rules != _ACCEPT_ANYTHING for scopes in policy.transports.values() for rules in scopes.values()
    )
    if has_rules or _read(disk, _COREOS_POLICY) is None:
        raise HostFailure(
            f"the host enforces its signature policy, but {path} accepts any image by default, "
            'so bootc refuses to pull: change its "default" to reject, and add a rule for the pool\'s image',
            ErrorReason.REFUSED,
        )
    return (f"BindReadOnlyPaths={_COREOS_POLICY}:{path}",)


def _read(disk: FileSystem, path: str) -> _Policy | None:
    entry = disk.read(resolve(disk, path))
    try:
        return msgspec.json.decode(entry.data, type=_Policy) if entry else None
    except ValueError as error:
        raise HostFailure(f"{path} is not a valid signature policy: {error}", ErrorReason.REFUSED) from None
