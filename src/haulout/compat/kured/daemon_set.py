"""Reads kured's DaemonSet: as shipped, as Helm renders it, or from a cluster."""

import posixpath
from typing import Any

from haulout.api.meta import LocalReference, Model, Object
from haulout.api.text import is_name
from haulout.compat.kured.environment import Environment
from haulout.compat.kured.flags import VARIABLE_PREFIX, variable_of
from haulout.compat.kured.installation import (
    Installation,
    Mount,
    Placement,
    Variable,
    Volume,
    Word,
    is_kured_image,
)
from haulout.compat.manifests import Manifest

_POD = "spec.template.spec"


class _Variables(Model, frozen=True):
    prefix: str = ""
    config_map_ref: LocalReference | None = None
    secret_ref: LocalReference | None = None


class _Container(Model, frozen=True):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    env_from: tuple[_Variables, ...] = ()
    volume_mounts: tuple[Mount, ...] = ()


class _Pod(Placement, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    volumes: tuple[Volume, ...] = ()


class _Template(Model, frozen=True):
    spec: _Pod


class _Spec(Model, frozen=True):
    template: _Template


class DaemonSet(Object, frozen=True, kw_only=True):
    API_VERSION = "apps/v1"
    KIND = "DaemonSet"
    NAMESPACED = True

    spec: _Spec


def is_kured_daemon_set(manifest: Manifest) -> bool:
    return manifest.is_a(DaemonSet) and _position_of_kured(manifest) is not None


def read_daemon_set(manifest: Manifest, manifests: list[Manifest]) -> Installation:
    # Most of a pod's fields say nothing about reboots, so those that are unknown here are no news.
    daemons = manifest.convert(DaemonSet, unknown=[])
    if not is_name(daemons.name):
        raise manifest.error("the name must be lower-case letters, digits, '-' and '.'", "metadata.name")
    pod, position = daemons.spec.template.spec, _position_of_kured(manifest) or 0
    container, path = pod.containers[position], f"{_POD}.containers[{position}]"
    if container.command and not _is_kured_program(container.command[0]):
        raise manifest.error(
            "it starts kured through another program, so its flags cannot be read. In a copy, set command "
            "to [/usr/bin/kured] and put the flags in args",
            f"{path}.command",
        )

    environment = Environment(manifests, manifest.namespace)
    pauses = _add_variables_in_bulk(environment, container.env_from)
    environment.add(container.env, manifest, f"{path}.env")
    arguments = [
        environment.expand(Word(text, manifest, f"{path}.{key}[{index}]"))
        for key, texts in (("command", container.command), ("args", container.args))
        for index, text in enumerate(texts)
        if (key, index) != ("command", 0)
    ]
    others = [each.name for each in (*pod.init_containers, *pod.containers) if each is not container]
    return Installation(
        daemons.name,
        [manifest, *environment.sources],
        container.image,
        arguments,
        environment.variables,
        pod,
        container.volume_mounts,
        pod.volumes,
        daemons.metadata.annotations,
        manifest.namespace,
        live=bool(daemons.metadata.uid or daemons.metadata.resource_version),
        warnings=[f"these containers are not carried over: {', '.join(others)}"] if others else [],
        pauses=pauses,
    )


def _add_variables_in_bulk(environment: Environment, sources: tuple[_Variables, ...]) -> list[str]:
    """Returns a warning for each source that could hide a setting."""
    hidden = []
    for source in sources:
        config_map, secret = source.config_map_ref, source.secret_ref
        if config_map and environment.add_config_map(config_map.name, source.prefix):
            continue
        environment.incomplete = True
        if not (source.prefix.startswith(VARIABLE_PREFIX) or VARIABLE_PREFIX.startswith(source.prefix)):
            continue
        if config_map:
            hidden.append(
                f"ConfigMap {config_map.name} may set any of kured's flags. Import it with the DaemonSet"
            )
        elif secret:
            hidden.append(
                f"Secret {secret.name} may set any of kured's flags, and Secrets are not read. Carry over "
                f"its {VARIABLE_PREFIX} variables by hand"
            )
    return hidden


def _position_of_kured(manifest: Manifest) -> int | None:
    """Reads loosely, because another DaemonSet's mistakes are not ours to report."""
    containers: Any = manifest.body
    for key in (*_POD.split("."), "containers"):
        containers = containers.get(key) if isinstance(containers, dict) else None
    for position, container in enumerate(_items(containers)):
        if isinstance(container, dict) and (
            is_kured_image(str(container.get("image")))
            or any(_is_kured_program(str(word)) for word in _items(container.get("command"))[:1])
            or any(
                isinstance(variable, dict) and variable.get("name") == variable_of("node-id")
                for variable in _items(container.get("env"))
            )
        ):
            return position
    return None


def _is_kured_program(path: str) -> bool:
    return posixpath.basename(path) == "kured"


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
