"""The CEL rules by which the API server refuses a bad spec."""

from typing import NamedTuple

from haulout.api.gate import API_VERSION_PATTERN, URL_PATTERN, GateSpec, PrometheusCheck, ResourceCheck
from haulout.api.maintenance import MaintenanceSpec
from haulout.api.meta import Model
from haulout.api.packages import Packages, Sentinel
from haulout.api.policy import DrainBehavior, PlatformConfigSpec, QuarantineSpec
from haulout.api.pool import (
    DRIVERS,
    Bootc,
    Bottlerocket,
    CrashTolerance,
    Disruption,
    Health,
    HostPool,
    PoolSpec,
    RepairStep,
    Rollout,
    TemplateReference,
    Window,
)
from haulout.api.release import KERNEL_PATTERN, File
from haulout.api.selectors import Requirement, Selector
from haulout.api.state import HostRevision
from haulout.api.text import DNS_LABEL, DNS_NAME


class Rule(NamedTuple):
    rule: str
    message: str


Rules = dict[tuple[type[Model], str], list[Rule]]
"""By model and attribute. An empty attribute stands for the model as a whole."""

VERSION = r"[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?"
_LABEL_VALUE = r"[[:alnum:]]([-\w.]{0,61}[[:alnum:]])?"
_LABEL_KEY = f"({DNS_NAME}/)?{_LABEL_VALUE}"


def _matches(pattern: str, text: str = "self") -> str:
    return f"{text}.matches(r'^{pattern}$')"


def _exactly_one(*fields: str) -> Rule:
    present = ", ".join(f"has(self.{field})" for field in fields)
    return Rule(
        f"[{present}].exists_one(x, x)", f"set exactly one of {', '.join(fields[:-1])} and {fields[-1]}"
    )


def _share(least: int) -> Rule:
    percentage = "(100|[1-9][0-9]?)%" if least else "(100|[1-9]?[0-9])%"
    return Rule(
        f"type(self) == int ? self >= {least} : {_matches(percentage)}",
        f"must be a number of at least {least}, or a percentage from {least}% to 100%",
    )


_TIME_OF_DAY = Rule(_matches("([01][0-9]|2[0-3]):[0-5][0-9]"), "must be HH:MM, from 00:00 to 23:59")
_PRINTABLE = Rule(_matches(r"[\pL\pM\pN\pP\pS ]*"), "must not contain a control character")
_UNIQUE_PATHS = Rule("self.all(a, self.exists_one(b, a.path == b.path))", "two files have the same path")

SPEC: Rules = {
    (HostPool, ""): [Rule("size(self.metadata.name) <= 63", "a pool's name has at most 63 characters")],
    (PoolSpec, ""): [
        _exactly_one(*DRIVERS),
        Rule(
            " && ".join(f"has(self.{name}) == has(oldSelf.{name})" for name in DRIVERS),
            f"a pool cannot change between {', '.join(DRIVERS[:-1])} and {DRIVERS[-1]}; create another pool",
        ),
        Rule(
            "!has(self.bootc) || !has(self.bootc.revertAfterSeconds)"
            " || self.bootc.revertAfterSeconds < self.disruption.rebootTimeoutSeconds",
            "bootc.revertAfterSeconds must be below disruption.rebootTimeoutSeconds",
        ),
        Rule(
            "!has(self.packages) || self.crashTolerance.onTrip != 'Rollback'",
            "a packages pool has no rollback, so crashTolerance.onTrip must be Halt",
        ),
        Rule(
            "!has(self.external) || !has(self.health)"
            " || self.health.repairs.exists(step, step.action == 'Template')",
            "an external pool has no agent to reboot its nodes, so health.repairs needs a Template step",
        ),
    ],
    (Bootc, "files"): [_UNIQUE_PATHS],
    (PlatformConfigSpec, "files"): [_UNIQUE_PATHS],
    (File, "path"): [
        Rule("self.startsWith('/etc/')", "must be under /etc"),
        _PRINTABLE,
        Rule(r"!self.matches(r'/\.{0,2}(/|$)')", "must not have an empty, '.' or '..' component"),
        # Counts characters, which is all that fits the cost limit. `path_problem` counts bytes.
        Rule("!self.matches('[^/]{256}')", "must not have a component of more than 255 bytes"),
    ],
    (File, "mode"): [Rule(_matches("0?[0-7]{3}"), "must be permission bits in octal, such as '0644'")],
    (Bottlerocket, "version"): [
        Rule(_matches(f"(latest|v?{VERSION})"), "must be a version such as 1.20.3, or latest")
    ],
    (Packages, "sentinel"): [
        Rule(
            "(has(self.path) && self.path != '') != (has(self.command) && size(self.command) > 0)",
            "set exactly one of path and command",
        )
    ],
    (Sentinel, "path"): [
        Rule("self == '' || self.startsWith('/')", "must be an absolute path"),
        _PRINTABLE,
    ],
    (Sentinel, "command"): [Rule("size(self) == 0 || self[0] != ''", "must begin with a program")],
    (Disruption, "max_unavailable"): [_share(1)],
    (Disruption, "topology_key"): [Rule(_matches(f"({_LABEL_KEY})?"), "must be a label key")],
    (Rollout, "max_staging"): [_share(0)],
    (Health, "max_unhealthy"): [_share(0)],
    (Window, "start"): [_TIME_OF_DAY],
    (Window, "end"): [_TIME_OF_DAY],
    (CrashTolerance, ""): [
        Rule(
            # The API server also checks the default, `{}`, and does not fill that in first.
            "!has(self.sampleSize) || self.failureThreshold <= self.sampleSize",
            "failureThreshold must not be above sampleSize",
        )
    ],
    (RepairStep, ""): [
        Rule("self.action != 'Template' || has(self.templateRef)", "a Template step needs a templateRef"),
        Rule("self.action == 'Template' || !has(self.templateRef)", "only a Template step has a templateRef"),
    ],
    (TemplateReference, "kind"): [
        Rule(_matches("[A-Za-z][A-Za-z0-9]*Template"), "must be a kind whose name ends in Template")
    ],
    (TemplateReference, "api_version"): [Rule(_matches(f"{DNS_NAME}/{DNS_LABEL}"), "must be GROUP/VERSION")],
    (Requirement, ""): [
        Rule(
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            "In and NotIn need values; Exists and DoesNotExist take none",
        )
    ],
    (MaintenanceSpec, "node_name"): [
        Rule(_matches(DNS_NAME), "must be the name of a Node"),
        Rule("self == oldSelf", "nodeName cannot change; create another HostMaintenance"),
    ],
    (MaintenanceSpec, "reason"): [Rule(r"self.matches(r'\S')", "must say what the node is needed for")],
    (DrainBehavior, ""): [
        Rule(
            "!has(self.order) || self.behavior in ['Drain', 'Surge']",
            "order is only for behavior Drain or Surge",
        ),
        Rule(
            "!has(self.timeoutSeconds) || self.behavior == 'WaitCompleted'",
            "timeoutSeconds is only for behavior WaitCompleted",
        ),
    ],
    (GateSpec, ""): [_exactly_one("resource", "prometheus")],
    (ResourceCheck, ""): [_exactly_one("name", "selector")],
    (ResourceCheck, "api_version"): [Rule(_matches(API_VERSION_PATTERN), "must be VERSION or GROUP/VERSION")],
    (ResourceCheck, "kind"): [Rule("self.lowerAscii() != 'secret'", "a gate never reads Secrets")],
    (ResourceCheck, "namespace"): [Rule(_matches(f"({DNS_LABEL})?"), "must be the name of a namespace")],
    (PrometheusCheck, "url"): [
        Rule(_matches(URL_PATTERN), "must be an http or https URL, with no login and no query")
    ],
    (QuarantineSpec, ""): [_exactly_one("digest", "version", "revision")],
    (QuarantineSpec, "digest"): [
        Rule(
            _matches("(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})"),
            "must be a whole digest: sha256: and 64 lower-case hex digits",
        )
    ],
    (QuarantineSpec, "version"): [
        Rule(
            _matches(f"({VERSION}|{KERNEL_PATTERN})"),
            "must be a version such as 1.20.3, without a leading v, or a kernel as `uname -r` prints it",
        )
    ],
    (QuarantineSpec, "revision"): [Rule(_matches(DNS_NAME), "must be the name of a HostRevision")],
}

# Apart from the rest because a DrainRule may hold 96 selectors, which would pass the cost limit.
LABEL_SYNTAX: Rules = {
    (Selector, "match_labels"): [
        Rule(f"self.all(key, {_matches(_LABEL_KEY, 'key')})", "every key must be a label key"),
        Rule(
            f"self.all(key, {_matches(f'({_LABEL_VALUE})?', 'self[key]')})",
            "every value must be a label value",
        ),
    ],
    (Requirement, "key"): [Rule(_matches(_LABEL_KEY), "must be a label key")],
    (Requirement, "values"): [
        Rule(
            f"self.all(value, {_matches(f'({_LABEL_VALUE})?', 'value')})", "every value must be a label value"
        )
    ],
}

IMMUTABLE_REVISION: Rules = {(HostRevision, "spec"): [Rule("self == oldSelf", "a revision cannot change")]}
