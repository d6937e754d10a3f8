"""Small Debian packages, made on the guest that is to install them."""


def build(guest, name, postinst, postrm="", files=None):
    """Returns the package's path. `files` maps each path in it to a file on the guest to copy."""
    root = f"/run/{name}"
    control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: for a test\n"
    guest.write(f"{root}/DEBIAN/control", control)
    for script, text in (("postinst", postinst), ("postrm", postrm)):
        guest.write(f"{root}/DEBIAN/{script}", f"#!/bin/sh -e\n{text}\n")
    for path, source in (files or {}).items():
        guest.run(f"install -D {source} {root}{path}")
    guest.run(f"chmod +x {root}/DEBIAN/post*; dpkg-deb -Znone --build {root}")
    return f"{root}.deb"
