"""Revisions share the memory of equal files, and nothing keeps a file that is no longer in use."""

import weakref

import msgspec

from haulout.api import limits
from haulout.api.release import File, files_digest
from haulout.api.state import HostRevision, PlatformInput
from haulout.plan.pools.render import digest_of, files_problem, normal


def stored(content, **more):
    file = {"path": "/etc/motd", "content": content, **more}
    owner = {"source": "registry.example/os", "release": {}, "files": [file]}
    platform = [{"name": "base", "files": [file]}]
    spec = {"pool": "p", "sequence": 1, "format": 1, "owner": owner, "platform": platform, "files": [file]}
    return msgspec.json.encode({"metadata": {"name": "p-1"}, "spec": spec})


def opened(data):
    return msgspec.json.decode(data, type=HostRevision)


def test_equal_files_are_one_object():
    specs = [opened(stored("hello")).spec for _ in range(2)]
    assert len({id(part.files[0]) for spec in specs for part in (spec, spec.owner, *spec.platform)}) == 1


def test_each_revision_opens_as_it_was_stored():
    forms = [
        stored("a"),
        stored("b"),
        stored("a", mode="600"),
        stored("a", mode="0600"),
        stored("a", path="/etc/x"),
    ]
    revisions = [opened(data) for data in forms]
    assert [msgspec.json.encode(revision) for revision in revisions] == forms


def test_no_cache_keeps_a_file_that_is_out_of_use():
    spec = opened(stored("soon forgotten")).spec
    digest_of(normal(spec.files))
    files_problem(spec.owner.files, spec.platform)
    file = weakref.ref(spec.files[0])
    del spec
    assert file() is None


def test_an_answer_about_a_forgotten_file_is_not_given_for_the_next():
    for number in range(8):
        large = number % 2 == 1
        files = (File("/etc/motd", str(number) * (limits.REVISION_FILE_BYTES if large else 1)),)
        assert digest_of(files) == files_digest(files)
        assert bool(files_problem((), (PlatformInput("base", "", files),))) == large
