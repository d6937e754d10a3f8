"""A preview of a large pool takes short cuts, which must not change what it says."""

import dataclasses
import random

import msgspec
import pytest

from haulout.api.external.core import Node
from haulout.api.external.workloads import Pod
from haulout.api.names import DRAIN_LABEL
from haulout.operations import waves
from haulout.operations.pod_lists import pods_listed_together
from haulout.operations.preview import preview
from haulout.plan.core.snapshot import Input, Query, Snapshot
from haulout.plan.model.availability import is_out
from tests.support.snapshots import snapshot_of
from tests.unit.plan.board import B, Board, image

ALL_PODS = Query(Pod)


def cluster(nodes, pods=None):
    listed = {f"n{n}": msgspec.convert({"metadata": {"name": f"n{n}"}}, Node) for n in range(nodes)}
    return Snapshot({Query(Node): Input(listed)} | ({ALL_PODS: pods} if pods else {}))


def read_pods(snapshot, nodes):
    with pods_listed_together(snapshot) as view:
        return [view.read(Pod, fields=f"spec.nodeName=n{n}") for n in range(nodes)]


def pod_lists(snapshot):
    return {query for query in snapshot.asked if query.kind is Pod}


@pytest.mark.parametrize(("nodes", "wanted", "lists"), [(10, 10, 10), (60, 60, 1), (200, 60, 60)])
def test_all_pods_are_listed_only_for_most_nodes_of_a_large_cluster(nodes, wanted, lists):
    snapshot = cluster(nodes)
    assert all(each.loading for each in read_pods(snapshot, wanted))
    assert (len(pod_lists(snapshot)), ALL_PODS in snapshot.asked) == (lists, lists == 1)


def test_each_node_gets_its_own_pods_from_the_one_list():
    places = {"a": "n0", "b": "n2", "c": "n0", "pending": "", "orphan": "deleted"}
    pods = {
        name: msgspec.convert({"metadata": {"name": name}, "spec": {"nodeName": node}}, Pod)
        for name, node in places.items()
    }
    snapshot = cluster(60, Input(pods))
    found = read_pods(snapshot, 60)
    assert [list(each.items) for each in found[:3]] == [["a", "c"], [], ["b"]]
    assert all(each.known for each in found)
    assert not pod_lists(snapshot)


@pytest.mark.parametrize("pods", [Input(malformed={"shop/web": "unreadable"}), Input(error="forbidden")])
def test_a_doubtful_list_is_not_taken_for_empty_nodes(pods):
    snapshot = cluster(60, pods)
    assert all(each.loading for each in read_pods(snapshot, 60))
    assert len(pod_lists(snapshot)) == 60


class WholePool(waves._Queue):
    """Shows the allocator every host for every wave."""

    def __init__(self, pool, needs):
        super().__init__(pool, needs)
        self.whole = pool

    def offers(self, run):
        waiting = list(self._waiting.values())
        yield waiting[: self._near] + [host for host in waiting[self._near :] if is_out(host)]
        yield waiting

    def pool_of(self, offered):
        return self.whole


def previewed(board):
    objects = [each for kind in board.api.objects.values() for each in kind.values()]
    answers = snapshot_of(
        *objects, inputs={kind: Input(installed=False) for kind in board.api.missing}
    ).inputs
    snapshot = Snapshot({}, answers=board.resolutions)
    while True:
        result = preview(snapshot, board.now)
        if not (missing := snapshot.asked - snapshot.inputs.keys()):
            return [(pool.waves, pool.stuck) for pool in result.pools]
        snapshot = dataclasses.replace(
            snapshot, inputs=snapshot.inputs | {q: answers.get(q) for q in missing}
        )


@pytest.mark.parametrize("seed", range(6))
def test_waves_are_those_of_the_whole_pool(monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(waves, "_SPARE_CANDIDATES", 1)
    budget = [1, 2, "40%"][seed % 3]
    board = Board(8, {"disruption": {"maxUnavailable": budget, "topologyKey": "zone" if seed > 3 else ""}})
    for number in range(1, 9):
        board.label(f"n{number}", "zone", chance.choice("ab"))
        board.add_pod(f"n{number}", f"pod-{number}", **chance.choice([{}, {DRAIN_LABEL: "wait-completed"}]))
    board.api.remove(Pod, "shop/pod-1", grace_seconds=0)
    board.edit(image(B))
    if seed % 2 and board.at("Granted"):
        board.hang(board.at("Granted")[0])
    board.cordon(f"n{chance.randint(4, 8)}", seed % 3 > 0)

    found = previewed(board)
    monkeypatch.setattr(waves, "_Queue", WholePool)

    assert found == previewed(board)
    assert found != [([], [])]
