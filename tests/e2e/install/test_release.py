"""What a release ships. No container engine is needed: the image's steps run in a scratch folder."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from importlib.metadata import version
from pathlib import Path

from haulout.cli.main import COMMANDS
from tests.e2e.install.project import ROOT

# Everything that the image's three commands import, some of it lazily.
IMPORT_ALL = """
import importlib.util, pkgutil, zoneinfo, haulout
for module in pkgutil.walk_packages(haulout.__path__, "haulout."):
    if not module.name.startswith(("haulout.sandbox", "haulout.__main__")):
        importlib.import_module(module.name)
zoneinfo.ZoneInfo("Europe/Berlin")
print(*(name for name in ("cryptography", "rattler", "pytest", "pip") if importlib.util.find_spec(name)))
"""


def output(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def test_the_images_steps_install_a_working_program_without_the_sandbox(tmp_path):
    stage = (ROOT / "Containerfile").read_text().split("\nFROM ")[1].splitlines()
    context, target = tmp_path / "source", tmp_path / "haulout"
    context.mkdir()
    admitted = (ROOT / ".dockerignore").read_text().split()
    for *sources, destination in (line.split()[1:] for line in stage if line.startswith("COPY ")):
        for source in sources:
            assert f"!{source}" in admitted
            copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
            copy(ROOT / source, context / destination)
    install = stage[-1].removeprefix("RUN ").replace("/opt/haulout", str(target))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    output(*install.split(), cwd=context, env={**os.environ, "PATH": path})
    shutil.rmtree(context)

    bare = {"cwd": tmp_path, "env": {"PYTHONTZPATH": "", "COLUMNS": "200"}}
    assert output(target / "bin" / "python", "-c", IMPORT_ALL, **bare).split() == []
    assert set(COMMANDS) <= set(output(target / "bin" / "haulout", "--help", **bare).split())
    assert "kind: CustomResourceDefinition" in output(target / "bin" / "haulout", "crds", **bare)


def package(tag, folder):
    command = [
        ROOT / "tools" / "package.py",
        tag,
        "r.example/haulout",
        folder,
        "--docs-url=https://d.example",
    ]
    return subprocess.run([sys.executable, *command], capture_output=True, text=True)


def test_a_release_names_the_published_image(tmp_path):
    ours = version("haulout")
    assert package(f"v{ours}", tmp_path).returncode == 0
    with tarfile.open(tmp_path / f"haulout-{ours}.tgz") as chart:
        assert b"docsURL: https://d.example\n" in chart.extractfile("haulout/values.yaml").read()
    assert "haulout/py.typed" in zipfile.ZipFile(tmp_path / f"haulout-{ours}-py3-none-any.whl").namelist()
    manifest = (tmp_path / "install.yaml").read_text()
    assert f'image: "r.example/haulout:{ours}"' in manifest
    assert "localhost" not in manifest


def test_a_tag_must_be_the_projects_version(tmp_path):
    assert "the tag is v0.0.0, but pyproject.toml says" in package("v0.0.0", tmp_path).stderr
    assert not list(tmp_path.iterdir())
