import os
import subprocess

import pytest
import yaml

from haulout.sandbox.binaries import binary
from tests.e2e.install.project import CHART


@pytest.fixture(scope="session")
def render():
    """The chart's objects for the given `--set` values, with no cluster."""

    def template(*values, release="haulout", namespace="haulout-system"):
        command = [binary("helm"), "template", release, CHART, "--namespace", namespace]
        command += [f"--set={value}" for value in values]
        environment = {**os.environ, "KUBECONFIG": os.devnull}
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        if done.returncode:
            raise ValueError(done.stderr)
        return list(filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader)))

    return template
