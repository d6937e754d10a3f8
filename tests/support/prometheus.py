"""A real Prometheus on loopback, whose rules give it a few alerts and series."""

from contextlib import contextmanager

import httpx2
import yaml

from haulout.sandbox.binaries import binary
from haulout.sandbox.processes import Supervisor
from tests.support.waiting import eventually

RULES = [
    {"alert": "DiskFull", "expr": "vector(1)", "labels": {"severity": "critical"}},
    {"alert": "NotYet", "expr": "vector(1)", "for": "1h", "labels": {"severity": "critical"}},
    {"alert": "Minor", "expr": "vector(1)", "labels": {"severity": "warning"}},
    {"alert": "HauloutRolloutHalted", "expr": "vector(1)", "labels": {"severity": "critical"}},
    {"record": "errors", "expr": "vector(1)", "labels": {"node": "a.b", "instance": "a.b:9100"}},
    {"record": "errors", "expr": "vector(1)", "labels": {"node": "c-d", "instance": "c-d:9100"}},
    {"record": "up", "expr": "vector(1)"},
]


@contextmanager
def real_prometheus():
    """Yields its URL."""
    with Supervisor() as supervisor:
        folder, address = supervisor.folder, f"127.0.0.1:{supervisor.port()}"
        (folder / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": RULES}]}))
        config = {"global": {"evaluation_interval": "200ms"}, "rule_files": ["rules.yaml"]}
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        flags = [f"--config.file={folder}/config.yaml", f"--storage.tsdb.path={folder}/data"]
        supervisor.start("prometheus", binary("prometheus"), *flags, f"--web.listen-address={address}")

        def has_evaluated():
            try:
                # The first evaluation of a rule does not write ALERTS yet.
                reply = httpx2.get(f"http://{address}/api/v1/query?query=ALERTS or up", trust_env=False)
                return all(name in reply.text for name in ('"up"', "DiskFull", "HauloutRolloutHalted"))
            except httpx2.TransportError:
                return False

        eventually(has_evaluated)
        yield f"http://{address}"
