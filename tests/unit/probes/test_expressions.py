"""Expressions, in the real child process."""

import asyncio
import subprocess
import sys

import msgspec
import pytest
import pytest_asyncio

from haulout.api.gate import ResourceCheck, watched_kind
from haulout.probes.evaluator import Evaluator

pytestmark = pytest.mark.asyncio(loop_scope="module")
Thing = watched_kind(ResourceCheck("example.com/v1", "Thing", "true"))
STATUS = {"health": "WARN", "count": 2, "nodes": [{"name": "a", "ok": True}], "text": "x" * 1000}


def thing(name="one", version="1", **status):
    raw = {"metadata": {"name": name, "uid": name, "resourceVersion": version}, "status": status}
    return msgspec.convert(raw, Thing)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def evaluator():
    evaluator = Evaluator()
    yield evaluator
    await evaluator.stop()


@pytest.mark.parametrize(
    ("expression", "passing", "words"),
    [
        ("object.status.count > 1 && object.kind == 'Thing'", "True", "is true"),
        ("object.status.nodes.all(node, node.ok)", "True", "is true"),
        ("type(object.status.count) == int && !has(object.spec.paused)", "True", "is true"),
        ("object.status.health == 'OK'", "False", 'false for Thing one (status.health is "WARN")'),
        ("object.status.absent == 1", "Unknown", "there is no field absent"),
        ("object.status.absent == 1 && object.status.other == 1", "Unknown", "there is no field absent"),
        ("object.status.count == 'two'", "Unknown", "wrong type"),
        ("object.status.count", "Unknown", "neither true nor false"),
        ("object.status.count / 0 == 1", "Unknown", "cannot be evaluated"),
        ("object.status.health.matches('(')", "Unknown", "cannot be evaluated"),
        ("object.status.count ==", "Unknown", "does not compile: there is a syntax error at line 1"),
        ("true || status.count == 1", "Unknown", "does not compile: there is no variable status"),
        ("true || object.kind.shout()", "Unknown", "does not compile: there is no function shout"),
        ("node == 'a'", "Unknown", "does not compile: there is no variable node; it needs judgesRelease"),
        ("(" * 1000 + "true" + ")" * 1000, "Unknown", "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
async def test_results(evaluator, expression, passing, words):
    finding = await evaluator.evaluate(expression, "", [thing(**STATUS)])
    assert (finding.passing, words in finding.message) == (passing, True), finding


async def test_one_failing_object_decides_and_an_error_alone_is_unknown(evaluator):
    good, bad, odd = thing("good", ok=True), thing("bad", ok=False), thing("odd")
    assert (await evaluator.evaluate("object.status.ok", "", [good, odd])).passing == "Unknown"
    assert (await evaluator.evaluate("object.status.ok", "", [good, odd, bad])).passing == "False"
    mended = thing("bad", "2", ok=True)
    assert (await evaluator.evaluate("object.status.ok", "", [good, mended])).passing == "True"


async def test_the_nodes_name_is_only_a_value(evaluator):
    expression = "object.status.nodes.exists(each, each.name == node)"
    for node, passing in (("a", "True"), ("b' || true || '", "False")):
        assert (await evaluator.evaluate(expression, node, [thing(**STATUS)])).passing == passing


@pytest.mark.parametrize(
    ("expression", "limit"),
    [
        ("object.status.many.all(a, object.status.many.all(b, object.status.many.all(c, true)))", "of CPU"),
        ("[object.status.text]" + ".map(x, x + x + x + x + x + x + x + x)" * 9 + ".size() == 1", "more than"),
    ],
    ids=["time", "memory"],
)
async def test_a_costly_expression_is_cut_off_and_blocks_nothing(evaluator, expression, limit):
    judging = asyncio.create_task(evaluator.evaluate(expression, "", [thing(many=[*range(1000)], **STATUS)]))
    turns = 0
    while not judging.done():
        turns += 1
        await asyncio.sleep(0.001)
    finding = judging.result()
    assert (finding.passing, finding.reason, limit in finding.message) == ("Unknown", "TooCostly", True)
    assert turns > 10
    assert (await evaluator.evaluate(f"'{limit}' != ''", "", [thing()])).passing == "True"


DISCARDS_EXCEPTIONS = """
import signal
from contextlib import suppress
from haulout.probes import expressions

signal.signal(signal.SIGPROF, signal.SIG_IGN)  # A parent can pass this on.

def spin(*request):
    while True:
        with suppress(BaseException):
            while True:
                sum(range(1000))

expressions.answer = spin
expressions._serve()
"""


async def test_an_expression_is_cut_off_even_in_code_that_discards_exceptions(monkeypatch):
    """The library spends a tenth of its time in such code."""

    def start():
        pipe = subprocess.PIPE
        return asyncio.create_subprocess_exec(
            sys.executable, "-c", DISCARDS_EXCEPTIONS, stdin=pipe, stdout=pipe
        )

    monkeypatch.setattr("haulout.probes.evaluator._start", start)
    assert (await Evaluator().evaluate("true", "", [])).reason == "TooCostly"


async def test_a_child_that_died_is_replaced(evaluator):
    await evaluator.evaluate("1 == 1", "", [])
    evaluator._child.kill()
    assert (await evaluator.evaluate("2 == 2", "", [thing()])).reason == "EvaluatorFailed"
    assert (await evaluator.evaluate("2 == 2", "", [thing()])).passing == "True"


async def test_neither_the_controller_nor_the_agent_loads_the_library():
    code = "import sys, haulout.controller.process, haulout.agent.loop; sys.exit('celpy' in sys.modules)"
    await asyncio.to_thread(subprocess.run, [sys.executable, "-c", code], check=True)
