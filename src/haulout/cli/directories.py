"""The manifests in a directory, as `kubectl apply -f DIRECTORY` finds them."""

import os
from pathlib import Path
from typing import NoReturn

from haulout.api import limits
from haulout.cli.output import fail, warn

_SUFFIXES = (".yaml", ".yml", ".json")


def manifest_files(path: Path, *, recursive: bool) -> list[Path]:
    """`path` itself unless it is a directory. Whatever might be a manifest and is left out gets a warning."""
    if str(path) == "-" or not path.is_dir():
        return [path]
    found: list[Path] = []
    for folder, subfolders, names in os.walk(path, onerror=_unreadable):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        for name in sorted(subfolders) if not recursive else ():
            warn(f"{Path(folder, name)} is not read without --recursive")
        for file in (Path(folder, name) for name in sorted(names) if name.lower().endswith(_SUFFIXES)):
            # Editors and macOS leave hidden files with a manifest's suffix beside the real ones.
            if file.name.startswith("."):
                warn(f"{file} is not read, because it is hidden")
            elif file.suffix not in _SUFFIXES:
                warn(f"{file} is not read, because kubectl takes only the suffixes {', '.join(_SUFFIXES)}")
            else:
                found.append(file)
        if len(found) > limits.MANIFEST_FILES:
            fail(f"{path}: there are more than {limits.MANIFEST_FILES:,} manifest files in it")
        if not recursive:
            break
    return sorted(found)


def _unreadable(error: OSError) -> NoReturn:
    fail(f"{error.filename}: {error.strerror}")
