"""Builds a release's wheel, chart and install.yaml, with the chart pointing at the published image."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import chart
from generate import CHART, ROOT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tag", help="such as v0.1.0")
    parser.add_argument("repository", help="where the image is pushed")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--docs-url", required=True, help="where docs/ is served, for the alerts' runbooks")
    options = parser.parse_args()

    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    if options.tag != f"v{version}":
        sys.exit(f"the tag is {options.tag}, but pyproject.toml says {version}")

    folder = options.folder.resolve()
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as scratch:
        published = shutil.copytree(CHART, Path(scratch) / CHART.name)
        values = published / "values.yaml"
        text = values.read_text("utf-8")
        text = text.replace("repository: localhost/haulout", f"repository: {options.repository}")
        values.write_text(text.replace('docsURL: ""', f"docsURL: {options.docs_url}"), "utf-8")
        chart.helm("package", published, "--destination", folder)
        (folder / "install.yaml").write_text(chart.install_manifest(published), "utf-8")


if __name__ == "__main__":
    main()
