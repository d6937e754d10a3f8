"""The fields that Haulout reads of a Role, and of the review that tells a client who it is."""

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


class UserInfo(Model, frozen=True):
    username: str = ""


class SelfSubjectReviewStatus(Model, frozen=True):
    user_info: UserInfo = UserInfo()


class SelfSubjectReview(Object, frozen=True, kw_only=True):
    API_VERSION = "authentication.k8s.io/v1"
    KIND = "SelfSubjectReview"
    PLURAL = "selfsubjectreviews"

    status: SelfSubjectReviewStatus = SelfSubjectReviewStatus()
