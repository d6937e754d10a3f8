"""Container images in the OCI folder layout, made without a container engine."""

import gzip
import hashlib
import io
import json
import shutil
import tarfile

_TYPE = "application/vnd.oci.image"


def add_layer(layout, archive):
    """Stores a tar file, and returns what `write_image` needs to know of it."""
    blobs = layout / "blobs" / "sha256"
    blobs.mkdir(parents=True, exist_ok=True)
    packed = blobs / "partial"
    with archive.open("rb") as source, gzip.GzipFile(packed, "wb", compresslevel=1, mtime=0) as target:
        shutil.copyfileobj(source, target)
    blob = packed.rename(blobs / _sha256(packed))
    return {"blob": _describe(blob, "layer.v1.tar+gzip"), "content": f"sha256:{_sha256(archive)}"}


def add_files(layout, files):
    """Stores a layer of text files, given by their absolute paths."""
    layout.mkdir(parents=True, exist_ok=True)
    archive = layout / "files.tar"
    with tarfile.open(archive, "w") as tar:
        for path, text in files.items():
            member = tarfile.TarInfo(path.lstrip("/"))
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
    layer = add_layer(layout, archive)
    archive.unlink()
    return layer


def write_image(layout, layers, settings):
    """Makes these layers the layout's only image, and returns its digest."""
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": [layer["content"] for layer in layers]},
        "history": [{"created_by": "the tests"} for _ in layers],
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_TYPE}.manifest.v1+json",
        "config": _store(layout, config, "config.v1+json"),
        "layers": [layer["blob"] for layer in layers],
    }
    described = _store(layout, manifest, "manifest.v1+json")
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [described]}))
    (layout / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))
    return described["digest"]


def _store(layout, document, kind):
    data = json.dumps(document).encode()
    blob = layout / "blobs" / "sha256" / hashlib.sha256(data).hexdigest()
    blob.write_bytes(data)
    return _describe(blob, kind)


def _describe(blob, kind):
    return {"mediaType": f"{_TYPE}.{kind}", "digest": f"sha256:{blob.name}", "size": blob.stat().st_size}


def _sha256(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
