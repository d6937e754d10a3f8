"""The resolver against a registry that we did not write."""

import socket
import subprocess

import pytest

from haulout.registry.resolver import RegistryError, Resolver
from haulout.sandbox.binaries import binary
from tests.support.waiting import eventually


@pytest.fixture
def crane(tmp_path):
    def run(*words):
        done = subprocess.run(
            [binary("crane"), *words], capture_output=True, text=True, env={"HOME": tmp_path}
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def repository(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()

    def listening():
        with socket.socket() as client:
            return client.connect_ex((host, port)) == 0

    command = [binary("crane"), "registry", "serve", "--address", f"{host}:{port}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env={"HOME": tmp_path}) as server:
        try:
            eventually(listening)
            yield f"{host}:{port}/team/os"
        finally:
            server.kill()


async def test_it_agrees_with_crane(crane, repository, tmp_path):
    (tmp_path / "empty.tar").write_bytes(bytes(1024))
    crane("append", "--new_layer", tmp_path / "empty.tar", "--new_tag", f"{repository}:base")
    for architecture in ("amd64", "arm64"):
        tag = f"{repository}:{architecture}"
        crane("mutate", f"{repository}:base", "--set-platform", f"linux/{architecture}", "--tag", tag)
        crane(
            "index",
            "append",
            *([f"{repository}:all"] * (architecture == "arm64")),
            "-m",
            tag,
            "-t",
            f"{repository}:all",
        )
    amd, arm, index = (crane("digest", f"{repository}:{tag}") for tag in ("amd64", "arm64", "all"))

    resolver = Resolver()
    assert await resolver.resolve(f"{repository}:amd64") == (amd, ())
    assert await resolver.resolve(f"{repository}:all") == (index, (amd, arm))
    assert await resolver.resolve(f"{repository}@{index}") == (index, (amd, arm))
    with pytest.raises(RegistryError, match="os:missing does not exist"):
        await resolver.resolve(f"{repository}:missing")
