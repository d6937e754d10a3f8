"""The container images that the guests run, on a disk where containerd has already unpacked them."""

import os
import shutil
import ssl

from tests.vm.harness import oci, roots
from tests.vm.harness.programs import run

HAULOUT = "localhost/haulout:test"
# It is both the workload and the container that holds each pod's namespaces.
BUSYBOX = "localhost/busybox:test"

_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_IMPORT = """
containerd &
until [ -S /run/containerd/containerd.sock ]; do kill -0 $!; sleep 0.2; done
for archive in /archives/*.tar; do
    ctr --connect-timeout=60s --namespace=k8s.io images import --local "$archive"
done
kill $!
wait
"""


def container_disk(result, work, python_packages, guest_packages, containerfile):
    root, archives, state = work / "root", work / "archives", work / "state"
    archives.mkdir()
    state.mkdir()
    roots.unpack(guest_packages / "root.tar", root)
    _build_haulout(work, python_packages, containerfile, archives / "haulout.tar")
    _build_busybox(work, root, archives / "busybox.tar")
    mounts = ("--bind", state, "/var/lib/containerd", "--ro-bind", archives, "/archives")
    roots.confined(root, mounts, _IMPORT)
    roots.make_disk(state, result / "containers.raw", "4G")


def _build_haulout(work, python_packages, containerfile, archive):
    storage = (f"--root={work / 'storage'}", f"--runroot={work / 'run'}", "--storage-driver=overlay")
    buildah = ("buildah", *storage)
    base = run(*buildah, "from", "scratch").strip()
    run(*buildah, "add", base, python_packages / "root.tar", "/")
    # The package index may be a mirror whose certificate only this machine trusts.
    trusted = os.environ.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile
    variables = ("PATH=/usr/local/bin:/usr/sbin:/usr/bin", f"SSL_CERT_FILE={_BUNDLE}", f"PIP_CERT={_BUNDLE}")
    run(*buildah, "config", *(f"--env={variable}" for variable in variables), base)
    run(*buildah, "commit", "--rm", base, "localhost/base")
    run(
        *(*buildah, "build", "--isolation=chroot", "--pull-never", "--build-arg=BASE=localhost/base"),
        *(f"--volume={trusted}:{_BUNDLE}:ro", f"--file={containerfile}", f"--tag={HAULOUT}"),
        containerfile.parent,
    )
    run(*buildah, "push", HAULOUT, f"docker-archive:{archive}:{HAULOUT}")


def _build_busybox(work, root, archive):
    files, layout = work / "busybox", work / "busybox-image"
    files.mkdir()
    shutil.copy(root / "usr/bin/busybox", files)
    run("tar", "--create", "--file", work / "busybox.tar", "--directory", files, ".")
    layer = oci.add_layer(layout, work / "busybox.tar")
    oci.write_image(layout, [layer], {"Entrypoint": ["/busybox"], "Cmd": ["sleep", "inf"]})
    run("skopeo", "--insecure-policy", "copy", f"oci:{layout}", f"docker-archive:{archive}:{BUSYBOX}")
