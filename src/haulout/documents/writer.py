"""YAML that kubectl reads back as it was meant."""

from typing import Any

import yaml

from haulout.documents.scalars import STANDARD, plain

_UNWRAPPED = 2**20


def dump(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=_UNWRAPPED)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Also quotes what only kubectl would misread, such as `n` and `1e3`."""
        return self.represent_scalar(f"{STANDARD}str", data, None if plain(data) == data else "'")


_Dumper.add_representer(str, _Dumper.represent_str)
