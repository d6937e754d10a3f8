"""Reading `bootc status`."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from haulout.agent.drivers.bootc.ostree import parse_deployments
from haulout.agent.drivers.bootc.status import parse_status
from haulout.agent.failures import HostFailure, presentable
from haulout.api.release import Release
from haulout.sandbox.hosts.commands import execute
from tests.unit.agent.rig import started

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)

DIGEST = f"sha256:{'ab' * 32}"
IMAGE = {"image": {"image": "registry.example/os:stable", "transport": "registry"}, "imageDigest": DIGEST}


def document(**status):
    return json.dumps({"apiVersion": "org.containers.bootc/v1", "kind": "BootcHost", "status": status})


@pytest.mark.parametrize(
    ("status", "is_bootc", "refusal"),
    [
        ({"booted": {"image": IMAGE}}, True, ""),
        ({"staged": None, "booted": None, "rollback": None, "type": None}, False, "not a bootc host"),
        ({"booted": {"image": None, "ostree": {"checksum": "c"}}, "type": None}, False, "not a bootc host"),
        ({"booted": {"image": None, "incompatible": True}}, True, "the host has package layering"),
        (
            {"booted": {"image": IMAGE}, "staged": {"incompatible": True}},
            True,
            "the host has package layering",
        ),
        ({"booted": {"image": IMAGE}, "readOnly": True}, True, "the host is read-only"),
    ],
)
def test_what_kind_of_host_it_is(status, is_bootc, refusal):
    parsed = parse_status(document(**status))
    assert (parsed.is_bootc, bool(parsed.refusal)) == (is_bootc, bool(refusal))
    assert parsed.refusal.startswith(refusal)


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)
references = st.fixed_dictionaries(
    {"image": st.text(max_size=20)},
    optional={"signature": st.sampled_from(["insecure", "containerPolicy", {"ostreeRemote": "os"}, None])},
)
images = st.fixed_dictionaries(
    {"image": references, "imageDigest": st.text(max_size=8)}, optional={"new": values}
)
entries = st.fixed_dictionaries({}, optional={"image": images, "downloadOnly": st.booleans(), "new": values})
slots = st.dictionaries(st.sampled_from(["staged", "booted", "rollback"]), entries | st.none())


@seeded
@given(slots)
def test_every_slot_is_read_whatever_is_missing_or_new(status):
    parsed = parse_status(document(**status))
    for slot in ("staged", "booted", "rollback"):
        entry, given_entry = getattr(parsed, slot), status.get(slot)
        assert (entry is None) == (given_entry is None)
        if entry is not None:
            image = given_entry.get("image")
            assert entry.release == (image and Release(image["image"]["image"], image["imageDigest"]))
            assert entry.incompatible == given_entry.get("incompatible", False)


@seeded
@given(st.integers(0, 200), st.integers(1, 20), st.text(max_size=3) | values.map(json.dumps))
def test_damaged_output_is_a_status_or_a_clear_failure(start, length, insert):
    text = document(booted={"image": IMAGE, "incompatible": False})
    try:
        parsed = parse_status(text[:start] + insert + text[start + length :])
    except HostFailure as failure:
        message = str(failure)
    else:
        message = None
        assert parsed.refusal or parsed.booted.release
    assert message is None or message.startswith("cannot read the output of `bootc status`")


@seeded
@given(st.text(), st.integers(1, 300))
def test_the_hosts_words_become_one_bounded_line(text, times):
    line = presentable(text * times)
    assert line.isprintable()
    assert len(line) <= 1024


def test_the_hosts_words_lose_what_a_url_may_hide():
    text = 'Get "https://robot:hunter2@cdn.example/blob?X-Amz-Signature=abc&b=c": EOF'
    assert presentable(text) == 'Get "https://cdn.example/blob": EOF'


def test_an_older_bootc_says_on_the_same_stream_that_it_waited():
    assert parse_status('Waiting for sysroot lock...\n{"status": {"readOnly": true}}').read_only


REAL = Path(__file__).parents[2] / "data" / "bootc"
"""The output of bootc 1.16.9 and of ostree 2026.4, captured on the guests of `make test-vm`."""


@pytest.mark.parametrize(
    ("state", "staged", "locked", "queued"),
    [
        ("booted", False, False, False),
        ("booted-with-rollback", False, False, False),
        ("after-soft-reboot", False, False, False),
        ("rollback-queued", False, False, True),
        ("staged-unlocked", True, False, False),
        ("soft-reboot-prepared", True, False, False),
        ("staged-locked", True, True, False),
        ("staged-locked-soft-reboot-prepared", True, True, False),
    ],
)
def test_the_real_programs_agree_on_each_state(state, staged, locked, queued):
    text = (REAL / f"{state}.json").read_text()
    status, deployments = parse_status(text), parse_deployments((REAL / f"{state}.txt").read_text())
    assert (status.refusal, status.staged is not None, status.rollback_queued) == ("", staged, queued)
    assert (deployments[0].staged, deployments[0].locked) == (staged, locked)
    booted = json.loads(text)["status"]["booted"]["ostree"]
    assert deployments[int(staged or queued)][:3] == (
        booted["stateroot"],
        f"{booted['checksum']}.{booted['deploySerial']}",
        True,
    )


def test_the_real_signature_mode_is_read():
    status = parse_status((REAL / "staged-container-policy.json").read_text())
    assert (status.booted.signature, status.staged.signature) == (None, "containerPolicy")


def test_the_simulated_status_has_no_field_that_the_real_one_lacks():
    def paths(value, prefix=""):
        inner = value.items() if isinstance(value, dict) else ()
        return {prefix}.union(*(paths(each, f"{prefix}.{key}") for key, each in inner))

    rig = started()
    rig.prepare(rig.publish())
    simulated = json.loads(execute(rig.machine, ["bootc", "status", "--format=json"]).result.out)
    assert paths(simulated) <= paths(json.loads((REAL / "staged-locked.json").read_text()))
