import random

import pytest

from haulout.api.external.core import Node
from haulout.api.meta import ObjectMeta
from haulout.kube.interface import Change, Listing, Malformed
from haulout.kube.store import Store


def node(version, name="a", uid="first", **labels):
    return Node(metadata=ObjectMeta(name, uid=uid, resource_version=str(version), labels=labels))


def event(type_, obj):
    return Change(type_, obj.metadata.resource_version, obj)


def holding(*nodes, at=5):
    store = Store()
    store.replace(Listing(list(nodes), str(at)))
    return store


def test_a_heartbeat_is_kept_but_is_no_change():
    store = holding(node(1))
    assert not store.apply(event("MODIFIED", node(6)))
    assert store.items["a"] == node(6)
    assert store.apply(event("MODIFIED", node(7, zone="b")))


def test_our_own_write_outlasts_older_events_and_lists():
    store = holding(node(1))
    assert store.put(node(10, ours="yes"))
    assert not store.apply(event("MODIFIED", node(9, theirs="yes")))
    assert not store.replace(Listing([node(9)], "9"))
    assert store.items["a"] == node(10, ours="yes")


def test_a_list_reports_missed_deletions_and_spares_later_creations():
    store = holding(node(1))
    store.put(node(9, "b"))
    assert store.replace(Listing([], "8"))
    assert list(store.items) == ["b"]


def test_a_late_reply_does_not_revive_what_the_watch_saw_deleted():
    store = holding(node(1))
    store.apply(event("DELETED", node(8)))
    assert not store.put(node(7))
    assert not store.items


def test_our_own_deletion_outlasts_the_objects_last_events_but_not_a_namesake():
    store = holding(node(1))
    assert store.remove(node(1))
    assert not store.apply(event("MODIFIED", node(6, late="yes")))
    assert not store.replace(Listing([node(7)], "7"))
    assert store.put(node(9, uid="second"))
    assert not store.apply(event("DELETED", node(8)))
    assert not store.remove(node(1))
    assert store.items["a"].metadata.uid == "second"


def test_an_object_that_left_the_selection_may_come_back():
    store = holding(node(1))
    assert store.remove(node(7), deleted=False)
    assert not store.apply(event("MODIFIED", node(6)))
    assert store.apply(event("ADDED", node(8)))


def test_a_malformed_version_hides_the_last_good_one():
    store = holding(node(1))
    assert store.apply(Change("MODIFIED", "6", Malformed("a", "6", "bad")))
    assert (list(store.items), list(store.malformed)) == ([], ["a"])
    assert store.apply(event("MODIFIED", node(7)))
    assert (list(store.items), list(store.malformed)) == (["a"], [])


def test_a_failure_keeps_what_was_known_and_absence_does_not():
    store = holding(node(1))
    assert store.fail("no")
    assert not store.fail("no")
    assert list(store.items) == ["a"]
    assert store.absent()
    assert (store.items, store.installed, store.error) == ({}, False, "")


@pytest.mark.parametrize("seed", range(3))
def test_in_any_order_of_arrival_nothing_goes_back_and_it_ends_on_the_truth(seed):
    choose = random.Random(seed)
    for _ in range(300):
        history, states, present = [], [], None
        for version in range(6, 18):
            if present and choose.random() < 0.3:
                history.append(("DELETED", node(version, uid=present.metadata.uid), present))
                present = None
            else:
                present = node(version, uid=present.metadata.uid if present else f"uid-{version}")
                history.append(("MODIFIED", present, present))
            states.append(Listing([present] if present else [], str(version)))

        store, newest, undelivered = holding(), 0, list(history)
        while undelivered:
            type_, _, last_state = choose.choice(history)
            match choose.choice(["watch", "watch", "reply", "list"]):
                case "watch":
                    store.apply(event(*undelivered.pop(0)[:2]))
                case "reply":
                    (store.remove if type_ == "DELETED" else store.put)(last_state)
                case "list":
                    store.replace(choose.choice(states))
            if "a" in store.items:
                assert int(store.items["a"].metadata.resource_version) >= newest
                newest = int(store.items["a"].metadata.resource_version)
        assert list(store.items.values()) == states[-1].items
