"""The cache of programs. Every other scenario proves the download itself."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from haulout.sandbox import binaries
from haulout.sandbox.errors import SandboxError


@pytest.fixture
def installs(tmp_path, monkeypatch):
    done = []

    def install(packages, work):
        (work / "prefix/bin").mkdir(parents=True)
        (work / "prefix/bin/helm").write_text("half")
        done.append(packages)
        if done[0] == "interrupt" and len(done) == 2:
            raise KeyboardInterrupt
        time.sleep(0.05)
        (work / "prefix/bin/helm").write_text("whole")

    monkeypatch.delenv(binaries.FOLDER_VARIABLE, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr(binaries, "_install", install)
    return done


def test_concurrent_callers_share_one_fetch(installs):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda name: binaries.binary(name).read_text(), ["helm"] * 4)) == ["whole"] * 4
    assert len(installs) == 1


def test_an_interrupted_fetch_starts_again(installs):
    installs.append("interrupt")
    with pytest.raises(KeyboardInterrupt):
        binaries.binary("helm")
    assert binaries.binary("helm").read_text() == "whole"


def test_another_platform_is_told_what_to_do(installs, monkeypatch, tmp_path):
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    with pytest.raises(SandboxError, match=f"not for linux on arm64: set {binaries.FOLDER_VARIABLE}"):
        binaries.binary("etcd")
    (tmp_path / "etcd").touch(mode=0o755)
    monkeypatch.setenv(binaries.FOLDER_VARIABLE, str(tmp_path))
    assert binaries.binary("etcd") == tmp_path / "etcd"
    assert installs == []
