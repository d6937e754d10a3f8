"""A container's variables, and `$(NAME)` as the kubelet expands it."""

import re
from collections.abc import Iterable, Mapping

from haulout.api import limits
from haulout.compat.kured.installation import Variable, Word
from haulout.compat.manifests import Manifest

_REFERENCE = re.compile(r"\$\$|\$\(([^$()]*)\)")


class Environment:
    def __init__(self, manifests: Iterable[Manifest], namespace: str) -> None:
        """ConfigMaps among `manifests` are read. Secrets are not, because their values would be printed."""
        self.variables: dict[str, Word] = {}
        self.incomplete = False
        """Whether there may be variables whose names the input does not show."""
        self.sources: list[Manifest] = []
        """The ConfigMaps that were read."""
        self._expanded = 0
        self._read: dict[str, dict[str, Word]] = {}
        self._config_maps = {
            manifest.name: manifest
            for manifest in manifests
            if manifest.kind == "ConfigMap" and (not namespace or manifest.namespace in ("", namespace))
        }

    def add_config_map(self, name: str, prefix: str) -> bool:
        """False if it is not in the input."""
        self.variables |= {prefix + key: word for key, word in self._data(name).items()}
        return name in self._config_maps

    def add(self, variables: Iterable[Variable], manifest: Manifest, path: str) -> None:
        for index, variable in enumerate(variables):
            word = Word(as_text(variable.value), manifest, f"{path}[{index}]")
            if word.text or variable.value_from is None:
                word = self.expand(word)
            else:
                source = variable.value_from.config_map_key_ref
                found = self._data(source.name).get(source.key) if source else None
                word = found or word._replace(known=False)
            self.variables[variable.name] = word

    def expand(self, word: Word) -> Word:
        known = True

        def value(reference: re.Match[str]) -> str:
            nonlocal known
            if reference[1] is None:
                return "$"
            variable = self.variables.get(reference[1])
            if variable is None or not variable.known:
                known &= variable is None and not self.incomplete
                return reference[0]
            # Variables that each repeat the one before would grow without bound.
            self._expanded += len(variable.text)
            if self._expanded > limits.MANIFEST_BYTES:
                raise word.error(f"its variables expand to more than {limits.MANIFEST_BYTES // 2**20} MiB")
            return variable.text

        text = _REFERENCE.sub(value, word.text)
        return word._replace(text=text, known=known)

    def _data(self, name: str) -> Mapping[str, Word]:
        if not (manifest := self._config_maps.get(name)):
            return {}
        if name not in self._read:
            data = manifest.convert_part(manifest.body.get("data") or {}, dict[str, str], "data")
            self._read[name] = {key: Word(text, manifest, f"data.{key}") for key, text in data.items()}
            self.sources.append(manifest)
        return self._read[name]


def as_text(value: object) -> str:
    """As a Go template prints it."""
    return str(value).lower() if isinstance(value, bool) else str(value)
