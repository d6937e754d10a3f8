"""Builds that are kept in the user's cache folder, under a hash of their inputs."""

import hashlib
import inspect
import os
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "haulout" / "vm"
_LOCKS = {}


def cached(build, *inputs, also=()):
    """Returns the folder that `build(result, work, *inputs)` filled, now or in an earlier run.

    The module that defines `build` counts as an input, and so do the paths in `also`.
    The last three results of each build are kept, so that trying a change and undoing it costs one build.
    """
    name = build.__name__.strip("_").replace("_", "-")
    digest = hashlib.sha256()
    for source in (Path(inspect.getfile(build)), *inputs, *also):
        digest.update(_fingerprint(source))
    kept = FOLDER / name / digest.hexdigest()[:16]
    with _LOCKS.setdefault(name, threading.Lock()):
        if not kept.exists():
            _fill(kept, build, inputs)
    kept.touch()
    return kept


def _fill(kept, build, inputs):
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        result, work = Path(scratch, "result"), Path(scratch, "work")
        result.mkdir()
        work.mkdir()
        build(result, work, *inputs)
        kept.parent.mkdir(parents=True, exist_ok=True)
        for old in sorted(kept.parent.iterdir(), key=lambda path: path.stat().st_mtime)[:-2]:
            shutil.rmtree(old)
        # The result appears whole or not at all, so an interrupted copy is never taken for a build.
        partial = kept.with_name("partial")
        shutil.rmtree(partial, ignore_errors=True)
        subprocess.run(["cp", "--archive", "--sparse=always", result, partial], check=True)
        partial.rename(kept)
    print(f"Built {kept.parent.name} in {time.monotonic() - started:.0f} s", flush=True)


def _fingerprint(source):
    if source.is_relative_to(FOLDER):
        return str(source.relative_to(FOLDER)).encode()  # The name of a build is already a hash.
    digest = hashlib.sha256()
    for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(f"{path.relative_to(source)} {os.access(path, os.X_OK)} ".encode())
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.digest()
