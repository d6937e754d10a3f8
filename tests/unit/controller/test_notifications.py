"""The real sender and Apprise, against receivers on loopback."""

import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from structlog.testing import capture_logs

from haulout.api import limits
from haulout.api.meta import ObjectMeta
from haulout.api.pool import External, HostPool, PoolSpec
from haulout.api.selectors import Selector
from haulout.controller import notifier
from haulout.controller.loop import Loop
from haulout.controller.metrics import Metrics
from haulout.controller.news import News
from haulout.controller.notifier import NotificationSettings, Notifier
from haulout.kube.interface import ApiError
from haulout.plan.core.actions import Patch
from haulout.plan.core.result import Plan
from haulout.plan.core.snapshot import Settings
from haulout.runtime.applier import Applier
from haulout.runtime.clock import SteadyClock, utc_now
from tests.support.memory_api import MemoryApi
from tests.support.running import running
from tests.support.waiting import eventually_async

SECRET = "s3cr3tt0k3n"
NEWS = News("info", "Rollout started in pool w", "The target is now w-2.")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.received.append((self.path, body))
        if "hangs" in self.path:
            self.rfile.read(1)
            self.server.hung_up.set()
            return
        self.send_response(500 if "fails" in self.path else 200)
        self.end_headers()
        self.wfile.write(self.path.encode())

    def log_message(self, *_):
        pass


class Rig:
    def __init__(self, server, file):
        self.server, self.file, self.results = server, file, Counter()
        self.notifier = Notifier(NotificationSettings(file, "eu-1"), self.results)

    def set_urls(self, *urls):
        self.file.write_text("\n".join(urls).replace("HERE", f"127.0.0.1:{self.server.server_port}"))

    def received(self, path):
        return [body for each, body in self.server.received if path in each]


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.hung_up = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield Rig(server, tmp_path / "urls")
        server.shutdown()


async def test_news_reaches_each_receiver_and_a_failure_is_counted_and_logged_without_its_url(rig, capfd):
    rig.set_urls(
        "# A comment.",
        "json://HERE/webhook?emojis=yes",
        f"mmost://HERE/{SECRET}",
        f"json://user:{SECRET}@HERE/fails/{SECRET}",
        f"nonesuch://{SECRET}",
    )
    rig.notifier.add(News("failure", "Rollout halted in pool w", "Why: @channel :fire: <!here>"))
    with capture_logs() as logs:
        async with running(rig.notifier.run()):
            await eventually_async(lambda: rig.results.total() == 4)
            assert +rig.results == {"Sent": 2, "Failed": 2}
            rig.set_urls("json://HERE/changed")
            rig.notifier.add(NEWS)
            await eventually_async(lambda: rig.results["Sent"] == 3)

    [webhook], [chat], [changed] = map(rig.received, ("webhook", "hooks/", "changed"))
    assert (webhook["type"], webhook["title"]) == ("failure", "Rollout halted in pool w (eu-1)")
    assert all(word in webhook["message"] and word in chat["text"] for word in ("channel", "fire", "here"))
    assert not set("@<>🔥") & set(webhook["message"] + chat["text"])
    assert changed["message"] == NEWS.body
    assert {(each["event"], each["line"]) for each in logs} == {
        ("notification failed", 4),
        ("notification URL is not usable", 5),
    }
    assert SECRET not in f"{logs}{capfd.readouterr()}"


async def test_a_hanging_receiver_holds_up_no_other_and_is_cut_off_at_shutdown(rig):
    rig.set_urls("json://HERE/hangs?rto=1000", "json://HERE/webhook")
    rig.notifier.add(NEWS)
    async with running(rig.notifier.run()):
        await eventually_async(lambda: rig.received("hangs") and rig.received("webhook"))
    await eventually_async(rig.server.hung_up.is_set)


async def test_a_batch_that_runs_out_of_time_has_failed(rig, monkeypatch):
    monkeypatch.setattr(notifier, "BATCH_SECONDS", 0.05)
    rig.set_urls("json://HERE/hangs?rto=1000")
    rig.notifier.add(NEWS)
    with capture_logs() as logs:
        async with running(rig.notifier.run()):
            await eventually_async(lambda: rig.results["Failed"] == 1)
    assert logs[-1]["error"] == "no answer in 0.05 s"


async def test_a_missing_file_is_reported_at_the_start(rig):
    with capture_logs() as logs:
        async with running(rig.notifier.run()):
            await eventually_async(lambda: logs)
    assert logs[0]["error"] == f"{rig.file} cannot be read: No such file or directory"


def test_the_queue_is_bounded(rig):
    for _ in range(limits.QUEUED_NOTIFICATIONS + 7):
        rig.notifier.add(NEWS)
    assert +rig.results == {"Dropped": 7}


@pytest.mark.parametrize(
    "markup",
    [
        *("@channel", "<!here>", "<@U1>", "<at>a</at>", "#general", "&amp;", "<b>b</b>", "[a](b)"),
        *("*a*", "_a_", "~a~", "`a`", "||a||", "$a$", ":fire:", ":+1:", ":100:", "{{ a }}", "${A}"),
        *("https://a.example", "a\nb", "\x1b[2J", "\u202e", "\\n"),
    ],
)
def test_cluster_text_stays_text(markup):
    told = News("info", markup, f"Why: {markup}").as_text(markup)
    assert markup not in told.title + told.body
    assert not set("@<>[]{}*_~|\\#&$`\n") & set(told.title + told.body)


def test_what_people_copy_is_unchanged_and_long_text_is_cut():
    body = "Run haulout quarantine --lift sha256:0123456789ab by 2030-01-01T20:36:02Z (w-1, a/b.c=d)."
    assert News("info", "", body).as_text("").body == body
    assert len(News("info", "", "x" * 5000).as_text("").body) == 1500


async def test_the_loop_tells_of_a_write_only_once_it_is_stored():
    api, told, tries = MemoryApi(), [], []
    api.put(HostPool(metadata=ObjectMeta("w"), spec=PoolSpec(Selector(), external=External())))
    stalled = {"type": "Stalled", "status": "True", "reason": "Paused", "message": "It is paused."}
    patch = {"status": {"conditions": [{**stalled, "lastTransitionTime": "2030-01-01T00:00:00Z"}]}}

    def planner(snapshot, now):
        return Plan([Patch(p, patch, "status") for p in snapshot.read(HostPool) if not p.status.conditions])

    def refuse_the_first(verb, kind_name, key):
        if verb == "patch" and (tries.append(key) or len(tries) == 1):
            raise ApiError(403, "forbidden")

    api.intercept = refuse_the_first
    loop = Loop(api, Applier(api, Settings()), planner, Metrics({}, utc_now), SteadyClock(), told.append)
    async with running(loop.run()):
        await eventually_async(lambda: told)
    assert (len(tries), told) == (2, [News("warning", "Pool w is stalled", "Why: It is paused.")])
