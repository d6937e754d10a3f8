"""medik8s-style remediation templates and objects. Their kinds are named by users."""

from functools import cache
from typing import Any, TypeVar, cast

from msgspec import defstruct

from haulout.api.meta import Model, Object
from haulout.api.pool import TemplateReference

NODE_ANNOTATION = "remediation.medik8s.io/node-name"
TEMPLATE_ANNOTATION = "remediation.medik8s.io/template-name"
MULTIPLE_ANNOTATION = "remediation.medik8s.io/multiple-templates-support"
TIMED_OUT_ANNOTATION = "remediation.medik8s.io/nhc-timed-out"
CONTROL_PLANE_LABEL = "remediation.medik8s.io/isControlPlaneNode"


class TemplateBody(Model, frozen=True):
    spec: dict[str, Any] | None = None


class TemplateSpec(Model, frozen=True):
    template: TemplateBody | None = None


class Template(Object, frozen=True, kw_only=True):
    PLURAL = ""
    NAMESPACED = True

    spec: TemplateSpec = TemplateSpec()


class RemediationCondition(Model, frozen=True):
    type: str
    status: str


class RemediationStatus(Model, frozen=True):
    conditions: tuple[RemediationCondition, ...] | None = None


class Remediation(Object, frozen=True, kw_only=True):
    PLURAL = ""
    NAMESPACED = True

    spec: dict[str, Any] | None = None
    status: RemediationStatus = RemediationStatus()

    def has(self, type_: str, status: str) -> bool:
        return RemediationCondition(type_, status) in (self.status.conditions or ())

    @property
    def finished(self) -> bool:
        """Metal3 reports no condition, so its objects never count as finished."""
        return self.has("Succeeded", "True") or self.has("Succeeded", "False")


class Machine(Object, frozen=True, kw_only=True):
    API_VERSION = "machine.openshift.io/v1beta1"
    KIND = "Machine"
    PLURAL = "machines"
    NAMESPACED = True

    def __post_init__(self) -> None:
        self.metadata.annotations.clear()
        self.metadata.labels.clear()


def template_kind(reference: TemplateReference) -> type[Template]:
    return named_kind(Template, reference.api_version, reference.kind)


def remediation_kind(reference: TemplateReference) -> type[Remediation]:
    return named_kind(Remediation, reference.api_version, reference.kind.removesuffix("Template"))


T = TypeVar("T", bound=Object)


def named_kind(base: type[T], api_version: str, kind: str) -> type[T]:
    return cast("type[T]", _subclass(base, api_version, kind))


@cache
def _subclass(base: type[Object], api_version: str, kind: str) -> type:
    """One class a kind, because queries are compared by class."""
    return defstruct(base.__name__, [], bases=(base,), namespace={"API_VERSION": api_version, "KIND": kind})
