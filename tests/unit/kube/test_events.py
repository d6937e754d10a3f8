from haulout.api.external.core import Node
from haulout.api.meta import ObjectMeta
from haulout.kube.events import BACKLOG, Events
from tests.support.memory_api import MemoryApi

EVENTS = "/api/v1/namespaces/default/events"


async def test_repeats_are_merged_until_the_event_expires(api):
    node = await api.create(Node(metadata=ObjectMeta("n" * 253)))
    events = Events(api, "tester")

    async def after(*messages):
        for message in messages:
            events.add(node, "Tested", message, warning=True)
        await events.flush()
        found = (await api.request("GET", EVENTS, params={"fieldSelector": "reason=Tested"}))["items"]
        assert {each["involvedObject"]["uid"] for each in found} == {node.metadata.uid}
        return {each["message"]: each["count"] for each in found}

    assert await after("a", "b", "a") == {"a": 2, "b": 1}
    assert await after("a") == {"a": 3, "b": 1}
    await api.request("DELETE", EVENTS, params={"fieldSelector": "reason=Tested"})
    assert await after("a") == {"a": 1}


async def test_the_backlog_is_bounded_and_warnings_go_last():
    api, node = MemoryApi(), Node(metadata=ObjectMeta("a"))
    events = Events(api, "tester")
    events.add(node, "Failed", "first", warning=True)
    for number in range(2 * BACKLOG):
        events.add(node, "Fine", str(number))
    await events.flush()
    messages = {event["message"] for event in api.all("Event")}
    assert len(messages) == BACKLOG
    assert {"first", str(2 * BACKLOG - 1)} <= messages
