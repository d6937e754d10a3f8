"""A file whose effect shows in the kernel, so that a test can tell which version of it a boot saw."""

from tests.vm.harness.registry import Release

PATH = "/etc/sysctl.d/90-swappiness.conf"


def files(value):
    return {PATH: f"vm.swappiness = {value}\n"}


def in_effect(guest):
    """The value in the file, and the kernel's."""
    return tuple(int(word) for word in guest.run(f"cut -d= -f2 {PATH}; sysctl -n vm.swappiness").split())


def settle(pool, guest, value, **spec):
    """Creates the pool on what the guest runs, with this value. Returns that release."""
    # This saves a boot, unless an earlier scenario's pool has left another value on the agent's record.
    guest.write(PATH, files(value)[PATH])
    guest.run(f"sysctl --load={PATH}")
    image = guest.status()["booted"]["image"]
    release = Release(image["version"], image["imageDigest"])
    pool.create([guest], release.image, files(value), **spec)
    pool.wait_until_deployed(release)
    return release
