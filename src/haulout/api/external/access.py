"""The fields that Haulout reads of a Role."""

from haulout.api.meta import Model, Object


class PolicyRule(Model, frozen=True):
    verbs: tuple[str, ...]
    api_groups: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()
    resource_names: tuple[str, ...] = ()
    """Empty allows every name."""


class Role(Object, frozen=True, kw_only=True):
    API_VERSION = "rbac.authorization.k8s.io/v1"
    KIND = "Role"
    PLURAL = "roles"
    NAMESPACED = True

    rules: tuple[PolicyRule, ...] | None = None
