import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from haulout.api import limits
from haulout.api.policy import DrainRule
from haulout.api.pool import HostPool
from haulout.compat.manifests import ManifestError, parse_manifests, read_manifests
from haulout.documents.writer import dump

RULE = """\
apiVersion: haulout.dev/v1alpha1
kind: DrainRule
metadata: {name: rule, creationTimestamp: null, managedFields: [{manager: kubectl}]}
spec:
  drain:
    behavior: Skip  # für immer
  pods:
  - selector:
      matchLabels: {app: web}
status: {anything: 1}
"""
SCALARS = """\
apiVersion: v1
kind: Thing
metadata: {name: a}
values: [22:00, 0644, 0o17, 08, 1.20, 1., .5, 1e3, 1_000, 0x1F, -0b11, +1, _1, 2030-01-01, =, 0:0:0,
  n, Y, off, yEs, "no", ~, !!str 3, !!int "4"]
keys: {on: 1, 1.5: 2}
first: &first {a: 1, b: 1}
second: &second {b: 2, c: 2}
merged: {a: 3, <<: [*first, *second], c: 3}
"""


def parse(text):
    return parse_manifests(text.encode(), "f.yaml")


def test_values_are_those_that_kubectl_reads(kubectl):
    theirs = kubectl.json("annotate", "--local", "-f", "-", "a=b", stdin=SCALARS)
    [ours] = parse(SCALARS)
    assert json.dumps(ours.body | {"metadata": theirs["metadata"]}, sort_keys=True) == json.dumps(
        theirs, sort_keys=True
    )


@pytest.mark.parametrize(
    "data",
    [
        RULE.encode("utf-8-sig"),
        RULE.replace("\n", "\r\n").encode("utf-16"),
        f"\ufeff{RULE}".encode("utf-16-be"),
        f"---\n# nothing\n---\n{RULE}...\n---\n".encode(),
        json.dumps({"kind": "List", "items": [parse(RULE)[0].body]}, indent="\t").encode(),
        json.dumps([parse(RULE)[0].body]).encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(data):
    [manifest] = parse_manifests(data, "f")
    assert manifest.convert(DrainRule) == parse(RULE)[0].convert(DrainRule)


def bomb():
    rows = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)]
    return "\n".join(["a0: &a0 x", *rows])


BROKEN = {
    "syntax": ("a: 1\nb: [\nc: 2\n", r"f.yaml:4: not valid YAML: .* line 2"),
    "tab": ("a:\n\tb: 1\n", "f.yaml:2: not valid YAML: .*a tab"),
    "missing separator": (RULE + RULE, "f.yaml:11: 'apiVersion' was already set on line 1 .*---"),
    "template": ("a: {{ .Values.a }}", "f.yaml:1: .*template"),
    "prose": ("\nerror: no\n---\nNo resources found", "f.yaml:4: expected a manifest"),
    "tag": ("a: !!binary b", "f.yaml:1: .*not base64"),
    "text that kubectl would drop": (f"{RULE}...\n{RULE}", "f.yaml:12: not valid YAML"),
    "repeated key in JSON": ('{"a": 1,\n"a": 2}', "f.yaml:2: 'a' was already set on line 1"),
    "cycle": ("a: &a [*a]", r"f.yaml:1: the alias \*a"),
    "bomb": (bomb(), "f.yaml:[0-9]: aliases expand"),
    "depth": ("[" * 1_000_000, "f.yaml:1: .*nest"),
    "depth by alias": (
        "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)),
        "nested",
    ),
    "size": ("#" * (limits.MANIFEST_BYTES + 1), "f.yaml: larger than"),
}


@pytest.mark.parametrize(("text", "message"), BROKEN.values(), ids=BROKEN)
def test_broken_input_names_the_file_line_and_cause(text, message):
    with pytest.raises(ManifestError, match=message):
        parse(text)


def test_an_unreadable_file_is_named(tmp_path):
    (tmp_path / "binary").write_bytes(RULE.encode().replace("ü".encode(), b"\xff\0"))
    for name, message in (
        ("binary", "binary:6: not text in UTF-8"),
        ("no", "no: No such"),
        ("", "a directory"),
    ):
        with pytest.raises(ManifestError, match=message):
            read_manifests([tmp_path / name])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("matchLabels", "matchLabel", r":9: .* spec.pods\[0\].selector.matchLabel; did you mean matchLabels"),
        ("      matchLabels", "    matchLabels", r":9: .*unknown field spec.pods\[0\].matchLabels"),
        ("app: web", "app: 1.20", ":9: .*put the value in quotes"),
        ("app: web", "app: ", ":9: .*put the value in quotes"),
        ("Skip", "skip", ":6: DrainRule/rule: spec.drain.behavior: 'skip' is not one of Drain, Skip"),
        ("v1alpha1", "v2", ":1: .*expected apiVersion haulout.dev/v1alpha1"),
        ("name: rule, ", "", ":3: .*metadata.name is missing"),
        ("pods:", '"\\e[2J":', r"unknown field spec.\\x1b\[2J"),
    ],
)
def test_conversion_names_the_field_that_is_wrong(old, new, message):
    [manifest] = parse(RULE.replace(old, new))
    assert manifest.is_a(DrainRule)
    with pytest.raises(ManifestError, match=message):
        manifest.convert(DrainRule)


def test_an_unquoted_time_of_day_is_text():
    spec = "spec: {nodeSelector: {}, health: null, rollout: {windows: [{start: 22:00, end: 04:00}]}}"
    [manifest] = parse(f"apiVersion: haulout.dev/v1alpha1\nkind: HostPool\nmetadata: {{name: a}}\n{spec}")
    assert manifest.convert(HostPool).spec.rollout.windows[0].start == "22:00"


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("0189xoe._+-:~ynYN#' ", max_size=5) | st.text())
def test_text_that_is_printed_reads_back_as_itself(text):
    assert parse(dump({"key": text}))[0].body == {"key": text}


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.integers(0, len(RULE)), st.integers(0, 12), st.text("&*!<:-[]{}?|>'\"\n a1.\0", max_size=6))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(at, cut, noise):
    try:
        names = [manifest.convert(DrainRule).name for manifest in parse(RULE[:at] + noise + RULE[at + cut :])]
    except ManifestError as error:
        names = [str(error).removeprefix("f.yaml:").partition(":")[0].isdecimal()]
    assert all(names)
