"""A peer's binary and source, which variables name. It reboots its machine, so only guests run it."""

import hashlib
import os
import re
import tarfile
import tempfile
from pathlib import Path

from tests.vm.harness import debian, oci
from tests.vm.harness.cache import cached
from tests.vm.harness.programs import run


class Peer:
    def __init__(self, variable):
        self._variable = variable
        self.binary = Path(os.environ.get(variable, "")).absolute()
        self.source = Path(os.environ.get(f"{variable}_SOURCE", "")).absolute()
        self.image = f"localhost/{variable.lower()}:test"

    @property
    def problem(self):
        if not self.binary.is_file():
            return f"Set {self._variable} to the path of its static binary."
        if not (self.source / "go.mod").is_file():
            return f"Set {self._variable}_SOURCE to the folder of its source."
        return ""

    @property
    def version(self):
        """From what Go records in a binary."""
        content = self.binary.read_bytes()
        facts = re.findall(rb"^(?:mod|build)\t(?:vcs\.revision=(\w+)|(\S+\t\S+)\t)", content, re.MULTILINE)
        words = dict.fromkeys(b"".join(fact).decode().replace("\t", " ") for fact in facts)
        return ", ".join([*words, f"sha256 {hashlib.sha256(content).hexdigest()[:12]}"])

    def load_image(self, guests, path):
        """Gives the guests `image`, with the binary at `path` and the `nsenter` with which it reboots."""
        with tempfile.TemporaryDirectory() as scratch:
            layer, layout, archive = (Path(scratch, name) for name in ("layer.tar", "layout", "image.tar"))
            with (
                tarfile.open(cached(debian.apt_packages) / "root.tar") as root,
                tarfile.open(layer, "w") as tar,
            ):
                busybox = root.getmember("./usr/bin/busybox")
                tar.addfile(_program("/usr/bin/nsenter", busybox.size), root.extractfile(busybox))
                with self.binary.open("rb") as content:
                    tar.addfile(_program(path, self.binary.stat().st_size), content)
            oci.write_image(layout, [oci.add_layer(layout, layer)], {"Entrypoint": [path]})
            run(
                "skopeo",
                "--insecure-policy",
                "copy",
                f"oci:{layout}",
                f"docker-archive:{archive}:{self.image}",
            )
            for guest in guests:
                guest.upload("/run/image.tar", archive)
                guest.run("ctr --namespace=k8s.io images import --local /run/image.tar; rm /run/image.tar")


def _program(path, size):
    member = tarfile.TarInfo(path.lstrip("/"))
    member.size, member.mode = size, 0o755
    return member
