"""A host that enforces containerPolicy, as Fedora CoreOS does."""

import json
from pathlib import PurePath

from tests.vm.harness import network
from tests.vm.harness.pool import closed_window
from tests.vm.harness.waiting import until

_COREOS_POLICY = PurePath("/usr/lib/coreos/coreos-containers-policy.json")
_ACCEPT = [{"type": "insecureAcceptAnything"}]
_STRICT = {"default": [{"type": "reject"}], "transports": {"docker": {network.REGISTRY: _ACCEPT}}}
_UNVERIFIED, _SIGNED = "ostree-unverified-registry:", "ostree-image-signed:docker://"


def test_an_enforcing_host_is_refused_until_it_has_a_strict_policy(registry, pool, guest):
    _edit_origin(guest, _UNVERIFIED, _SIGNED)
    assert guest.status()["booted"]["image"]["image"]["signature"] == "containerPolicy"
    release = registry.publish("enforced")

    pool.create([guest], release.image, rollout={"windows": [closed_window()]})
    error = until("the agent reports an error", lambda: pool.report(guest).get("error"))
    assert error["reason"] == "Refused"
    assert "policy.json" in error["message"]
    assert guest.release("staged") is None

    # A mount shows the file where an image would have it, and saves an update and a reboot.
    guest.run(f"mount -t tmpfs policy {_COREOS_POLICY.parent}")
    guest.write(_COREOS_POLICY, json.dumps(_STRICT))
    pool.wait_until_staged(guest, release)
    staged = guest.status()["staged"]
    assert (staged["image"]["image"]["signature"], staged["downloadOnly"]) == ("containerPolicy", True)

    pool.delete()
    pool.wait_until_gone()
    guest.run(f"umount {_COREOS_POLICY.parent}")
    _edit_origin(guest, _SIGNED, _UNVERIFIED)


def _edit_origin(guest, old, new):
    """bootc itself would not switch to a reference that it then refuses to pull."""
    booted = guest.status()["booted"]["ostree"]
    origin = f"/sysroot/ostree/deploy/default/deploy/{booted['checksum']}.{booted['deploySerial']}.origin"
    guest.run(f"unshare --mount sh -ec 'mount -o remount,rw /sysroot; sed -i s,{old},{new}, {origin}'")
