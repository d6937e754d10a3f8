"""The fields that `haulout check` reads of the objects that make up an installation, ours or a rival's."""

from msgspec import field

from haulout.api.external.workloads import DaemonSet, DaemonSetSpec, Pod, PodSpec
from haulout.api.meta import Model, Object
from haulout.api.patch import Json

VERSION_LABEL = "app.kubernetes.io/version"


class ServedSchema(Model, frozen=True, rename={"root": "openAPIV3Schema"}):
    root: Json = {}


class ServedVersion(Model, frozen=True):
    name: str
    schema: ServedSchema = ServedSchema()


class DefinitionSpec(Model, frozen=True):
    versions: tuple[ServedVersion, ...]


class CustomResourceDefinition(Object, frozen=True, kw_only=True):
    API_VERSION = "apiextensions.k8s.io/v1"
    KIND = "CustomResourceDefinition"
    PLURAL = "customresourcedefinitions"

    spec: DefinitionSpec


class AdmissionPolicy(Object, frozen=True, kw_only=True):
    API_VERSION = "admissionregistration.k8s.io/v1"
    KIND = "ValidatingAdmissionPolicy"
    PLURAL = "validatingadmissionpolicies"


class AdmissionPolicyBinding(Object, frozen=True, kw_only=True):
    API_VERSION = AdmissionPolicy.API_VERSION
    KIND = "ValidatingAdmissionPolicyBinding"
    PLURAL = "validatingadmissionpolicybindings"


class AccountPodSpec(PodSpec, frozen=True):
    service_account_name: str = ""


class AccountPod(Pod, frozen=True, kw_only=True):
    spec: AccountPodSpec = AccountPodSpec()


class Container(Model, frozen=True):
    image: str = ""


class TemplateSpec(Model, frozen=True):
    containers: tuple[Container, ...] = ()


class Template(Model, frozen=True):
    spec: TemplateSpec = TemplateSpec()


class SpecWithImages(DaemonSetSpec, frozen=True):
    template: Template = Template()


class DaemonSetWithImages(DaemonSet, frozen=True, kw_only=True):
    spec: SpecWithImages = field(default_factory=SpecWithImages)
