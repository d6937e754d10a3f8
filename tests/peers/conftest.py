"""Other projects' real operators run here, beside Haulout. Use `make test-peers`."""

import json
import subprocess

import pytest


@pytest.fixture(scope="session", autouse=True)
def _only_loopback():
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    if [link["ifname"] for link in links if link] != ["lo"]:
        pytest.exit("The peers listen on every interface, so run these tests with `make test-peers`.", 2)
