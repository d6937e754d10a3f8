"""Reads the values of kured's Helm chart as version 6.1.0 of the chart does."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any, TypeVar

from haulout.api.external.workloads import Toleration
from haulout.api.patch import Json
from haulout.compat.kured.environment import Environment, as_text
from haulout.compat.kured.flags import FLAGS, VARIABLE_PREFIX
from haulout.compat.kured.installation import (
    Affinity,
    HostPath,
    Installation,
    Mount,
    Placement,
    Variable,
    Volume,
    Word,
    is_kured_image,
)
from haulout.compat.manifests import Manifest

T = TypeVar("T")

_MOUNTS_SENTINEL = "useRebootSentinelHostPath"
_FLAG_OF = {
    re.sub("-(.)", lambda letter: letter[1].upper(), flag): flag
    for flag in FLAGS
    if flag not in ("node-id", "ds-name", "ds-namespace")
}
_DEFAULTS: Json = {
    "configuration": {_MOUNTS_SENTINEL: True, "rebootSentinel": FLAGS["reboot-sentinel"].default},
    "nodeSelector": {"kubernetes.io/os": "linux"},
}
_DEFAULT_TOLERATIONS = (Toleration("node-role.kubernetes.io/control-plane", effect="NoSchedule"),)
_READ = {
    *("configuration", "extraArgs", "extraEnvVars", "image", "dsAnnotations", "initContainers"),
    *("nodeSelector", "affinity", "tolerations", "volumes", "volumeMounts"),
}
_ABOUT_ITS_POD = {
    *("revisionHistoryLimit", "updateStrategy", "maxUnavailable", "podAnnotations", "podLabels", "rbac"),
    *("serviceAccount", "podSecurityPolicy", "containerSecurityContext", "resources", "hostNetwork"),
    *("metrics", "service", "livenessProbe", "readinessProbe", "priorityClassName"),
    *("nameOverride", "fullnameOverride", "global"),
}


def kured_values(documents: list[Manifest]) -> list[Manifest]:
    """Beside a file that is clearly kured's, one that only sets such keys as `nodeSelector` is too."""
    if not any(map(_is_clearly_kured, documents)):
        return []
    return [document for document in documents if document.body.keys() & (_READ | _ABOUT_ITS_POD)]


def _is_clearly_kured(document: Manifest) -> bool:
    def mapping(key: str) -> Json:
        return value if isinstance(value := document.body.get(key), dict) else {}

    variables = document.body.get("extraEnvVars")
    return bool(
        mapping("configuration").keys() & {_MOUNTS_SENTINEL, *_FLAG_OF}
        or mapping("extraArgs").keys() & FLAGS.keys()
        or mapping("dsAnnotations").keys() & {FLAGS["lock-annotation"].default}
        or is_kured_image(str(mapping("image").get("repository")))
        or any(
            isinstance(variable, dict) and str(variable.get("name")).startswith(VARIABLE_PREFIX)
            for variable in (variables if isinstance(variables, list) else ())
        )
    )


def read_values(files: list[Manifest], manifests: list[Manifest]) -> Installation:
    values = _Values(files)
    configuration = values.get("configuration", dict[str, Any], {})
    environment = Environment(manifests, "")
    environment.add(
        values.get("extraEnvVars", tuple[Variable, ...], ()), values.origin("extraEnvVars"), "extraEnvVars"
    )
    mounts = values.get("volumeMounts", tuple[Mount, ...], ())
    volumes = values.get("volumes", tuple[Volume, ...], ())
    warnings = list(_unused(values, configuration))

    if configuration.get(_MOUNTS_SENTINEL):
        if sentinel := configuration.get("rebootSentinel"):
            folder, name = posixpath.split(values.word(sentinel, "configuration", "rebootSentinel").text)
            configuration["rebootSentinel"] = f"/sentinel/{name}"
            mounts += (Mount("sentinel", "/sentinel"),)
            volumes += (Volume("sentinel", HostPath(folder)),)
        if configuration.pop("rebootSentinelCommand", None):
            warnings.append(
                f"configuration.rebootSentinelCommand is not carried over: since version 5.4.1 the chart "
                f"ignores it unless {_MOUNTS_SENTINEL} is false. If kured did run it, import the DaemonSet"
            )
    annotations = values.get("dsAnnotations", dict[str, Any], {})
    placement = Placement(
        node_selector=values.get("nodeSelector", dict[str, str], {}),
        affinity=values.get("affinity", Affinity, Affinity()),
        tolerations=values.get("tolerations", tuple[Toleration, ...], _DEFAULT_TOLERATIONS),
    )
    return Installation(
        "kured",
        [*files, *environment.sources],
        f"kured:{values.get('image', dict[str, Any], {}).get('tag', '')}",
        [environment.expand(word) for word in _arguments(values, configuration)],
        environment.variables,
        placement,
        mounts,
        volumes,
        {key: as_text(value) for key, value in annotations.items()},
        warnings=warnings,
    )


class _Values:
    def __init__(self, files: list[Manifest]) -> None:
        self.files = files
        self.merged = _DEFAULTS
        for file in files:
            self._refuse_labels_with_no_value(file)
            self.merged = _merge(self.merged, file.body)

    def _refuse_labels_with_no_value(self, file: Manifest) -> None:
        """A selector that has lost a term matches more. Null is only for removing an earlier one."""
        earlier, labels = self.merged.get("nodeSelector"), file.body.get("nodeSelector")
        if isinstance(labels, dict):
            for key, value in labels.items():
                if value is None and not (isinstance(earlier, dict) and key in earlier):
                    raise file.error(f'nodeSelector: {key} has no value; write "" for none', "nodeSelector")

    def origin(self, key: str, inner: str = "") -> Manifest:
        for file in reversed(self.files):
            value = file.body.get(key)
            if value is not None and (not inner or (isinstance(value, dict) and inner in value)):
                return file
        return self.files[-1]

    def get(self, key: str, model: type[T], default: T) -> T:
        value = self.merged.get(key)
        return self.origin(key).convert_part(value, model, key) if value else default

    def word(self, value: object, key: str, inner: str, prefix: str = "") -> Word:
        word = Word(prefix + as_text(value).strip(), self.origin(key, inner), f"{key}.{inner}")
        if value is None or isinstance(value, list | dict):
            raise word.error(f"{word.path}: expected text, a number, true or false")
        return word


def _merge(earlier: Json, later: Json) -> Json:
    """As with Helm, mappings are merged, a list replaces a list, and null removes a key."""
    merged = dict(earlier)
    for key, value in later.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = _merge(merged[key] if isinstance(merged.get(key), dict) else {}, value)
        else:
            merged[key] = value
    return merged


def _arguments(values: _Values, configuration: Json) -> Iterator[Word]:
    for key, flag in _FLAG_OF.items():
        if not (value := configuration.get(key)):
            continue
        if FLAGS[flag].type not in ("list", "repeated"):
            # The template gives this one no value, so even the text "false" turns it on.
            value = [True if flag == "force-reboot" else value]
        elif not isinstance(value, list):
            path = f"configuration.{key}"
            raise values.origin("configuration", key).error(f"{path}: expected a list", path)
        yield from (values.word(item, "configuration", key, f"--{flag}=") for item in value)
    for flag, value in sorted(values.get("extraArgs", dict[str, Any], {}).items()):
        yield values.word(value or "", "extraArgs", flag, f"--{flag}=" if value else f"--{flag}")


def _unused(values: _Values, configuration: Json) -> Iterator[str]:
    if len(values.files) > 1:
        yield "several values files were merged, and the later ones win"
    unknown = [key for key in values.merged if key not in _READ | _ABOUT_ITS_POD]
    unknown += [f"configuration.{key}" for key in configuration if key not in (_MOUNTS_SENTINEL, *_FLAG_OF)]
    if unknown:
        yield f"kured's chart has no such values, and they are not carried over: {', '.join(unknown)}"
    if values.merged.get("initContainers"):
        yield "initContainers is not carried over"
