"""The one reader of manifests and kubeconfigs, beside the real kubectl. No cluster is contacted."""

import json
import subprocess

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from haulout.api import limits
from haulout.compat.manifests import ManifestError, parse_manifests
from haulout.kube import config
from haulout.sandbox.binaries import binary

HEAD = "apiVersion: v1\nkind: Thing\nmetadata: {name: a}\n"


def as_json(value):
    return '{"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "value": ' + value + "}"


MANIFESTS = {
    "tabs around JSON": f"\t{as_json('1')}\n\t\n",
    "JSON values in a row": as_json("1") + as_json("2") + "\n" + as_json("3"),
    "JSON, then YAML": f"{as_json('1')}\n---\n{HEAD}---",
    "surrogates": as_json(r'["\ud83d\ude00", "\ud83d alone"]'),
    "characters that YAML folds or forbids": as_json('"a\x85b\u2028 c\x7f\uffff"'),
    "long keys, and a colon on its own line": as_json(f'{{"{"k" * 1100}"\n:\n[1E3, -0, 0.5, true, null]}}'),
    "JSON in UTF-16": as_json(r'"\ud83d\ude00"').encode("utf-16"),
    "YAML in braces": as_json("[1, 'a\"', b,]") + " # a comment",
    "a quoted merge key": HEAD + 'value: {"<<": 1}',
    "tags": HEAD + "value: [!Ref 1, !Mine [1], !!binary aGk=, !!timestamp 2026-12-01]",
    "tabs at the ends of lines": HEAD + "value:\t\n  - a\t\n",
    "odd separators": f"{HEAD}---# one\n{HEAD}---\xa0\r\n{HEAD}",
    "joined files with byte-order marks": f"\ufeff{HEAD}---\n\ufeff{HEAD}",
    "Latin-1": f"{HEAD}# für\nvalue: für".encode("latin-1"),
    "escaped apostrophes": HEAD + r"""value: ["it\'s", "a\\'b", 'c\', d\'e]""",
    "no last line break": HEAD + "value: |\n  text",
    "items without a kind": "apiVersion: v1\nkind: ThingList\nitems:\n- metadata: {name: a}",
}
KUBECONFIG = """\
current-context: NAME
contexts: [{name: NAME, context: {cluster: NAME, user: NAME}}]
clusters: [{name: NAME, cluster: {server: "https://127.0.0.1:1"}}]
users:
- name: NAME
  user:
    token: secret
"""
KUBECONFIGS = {
    "tabs": json.dumps(yaml.safe_load(KUBECONFIG), indent="\t"),
    "closed": KUBECONFIG + "---\n",
    "only-the-first-document": KUBECONFIG + "---\n[: {\n",
    "ended": KUBECONFIG + "...\nrest: [",
    "directive": "%YAML 1.1\n---\n" + KUBECONFIG,
    "last-tab": KUBECONFIG.replace("secret", "secret\t"),
    "2026-12-01": KUBECONFIG,
    "12:30": KUBECONFIG,
    "equals": KUBECONFIG.replace("secret", "="),
    "binary": KUBECONFIG.replace("secret", "!!binary aGk="),
    "repeated-key": KUBECONFIG + "    token: later\n",
    "no-name": KUBECONFIG + "- user: {token: other}\n",
    "empty-entry": KUBECONFIG + "-\n",
    "empty-values": KUBECONFIG + "    exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: a,\n"
    "      args: [null], interactiveMode: ''}\n",
}


def kubectl(folder, *words, kubeconfigs=()):
    environment = {"HOME": str(folder), "KUBECONFIG": ":".join(map(str, kubeconfigs))}
    return subprocess.check_output([binary("kubectl"), *words], env=environment, cwd=folder, text=True)


def test_manifests_are_read_as_kubectl_reads_them(tmp_path):
    ours = []
    for number, (name, text) in enumerate(MANIFESTS.items()):
        data = text if isinstance(text, bytes) else text.encode()
        (tmp_path / f"{number:02}.yaml").write_bytes(data)
        ours += [
            (name, manifest.kind, manifest.body.get("value")) for manifest in parse_manifests(data, name)
        ]
    printed = kubectl(tmp_path, "annotate", "--local", "-f", ".", "a=b", "-o", "json")
    theirs = json.loads("[" + printed.replace("}\n{", "},{") + "]")
    assert ours == [(name, it["kind"], it.get("value")) for (name, *_), it in zip(ours, theirs, strict=True)]


def test_kubeconfigs_are_read_as_kubectl_reads_them(tmp_path):
    paths = [tmp_path / str(number) for number in range(len(KUBECONFIGS))]
    for path, (name, text) in zip(paths, KUBECONFIGS.items(), strict=True):
        path.write_text(text.replace("NAME", name))
    theirs = json.loads(kubectl(tmp_path, "config", "view", "--raw", "-o", "json", kubeconfigs=paths))
    ours = {found.context: found.user.token for found in map(config.load, paths)}
    assert ours == {user["name"]: user["user"]["token"] for user in theirs["users"] if user["name"]}


def test_an_empty_first_document_is_an_empty_kubeconfig_as_it_is_to_kubectl(tmp_path):
    (tmp_path / "config").write_text("---\n---\n" + KUBECONFIG)
    assert config.contexts(tmp_path / "config") == []


_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(_values, st.sampled_from([None, 2, "\t"]), st.booleans())
def test_any_json_reads_back_as_itself(value, indent, escaped):
    text = json.dumps({"value": value}, indent=indent, ensure_ascii=escaped)
    assert parse_manifests(text.encode(), "f")[0].body == {"value": value}


def test_lines_are_counted_across_documents_and_in_json():
    text = f'{HEAD}---\r\n\n{{\n\t"a": [\n\t\t{{"b": 1}}\n\t]\n}}\n---\nc: 1'
    _, second, third = parse_manifests(text.encode(), "f")
    assert (second.where, third.where) == ("f:6", "f:12")
    assert str(second.error("wrong", "a[0].b")).startswith("f:8:")


def aliases(first):
    rows = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 7)]
    return "\n".join([f"a0: &a0 {first}", *rows])


TOO_MUCH = {
    "JSON maps": ("[" + "{}," * 1000 + "{}]", "more than 1,000 keys and values"),
    "JSON numbers": ('{"a": [' + "1," * 1000 + "1]}", "more than 1,000 keys and values"),
    "YAML maps": ("- {}\n" * 1000, "more than 1,000 keys and values"),
    "YAML nulls": ("-\n" * 1000, "more than 1,000 keys and values"),
    "YAML keys": ("".join(f"k{n}:\n" for n in range(500)), "more than 1,000 keys and values"),
    "small aliases": (aliases("x"), "aliases expand to more than 1,000 keys and values"),
    "large aliases": (aliases("x" * 2**18), "aliases expand to more than 16 MiB"),
    "directives": ("%TAG !a! b\n" * 101, "more than 100 documents"),
    "depth": ('{"a":' * 100 + "1" + "}" * 100, "nested more than 64"),
    "size": ("#" * (limits.MANIFEST_BYTES + 1), "larger than 16 MiB"),
}


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(limits, "MANIFEST_VALUES", 1000)
    monkeypatch.setattr(limits, "MANIFEST_OBJECTS", 100)


@pytest.mark.parametrize(("text", "limit"), TOO_MUCH.values(), ids=TOO_MUCH)
def test_manifests_and_kubeconfigs_have_the_same_limits(tmp_path, low_limits, text, limit):
    with pytest.raises(ManifestError, match=limit):
        parse_manifests(text.encode(), "f")
    (tmp_path / "config").write_text(text)
    with pytest.raises(config.KubeconfigError, match=limit):
        config.load(tmp_path / "config")


@pytest.mark.parametrize(
    ("piece", "times", "limit"),
    [
        ("---\n", 101, "100 documents"),
        ("--- {}\n", 101, "100 documents"),
        ("{}", 101, "100 documents"),
        ("- a: 1\n", 101, "100 objects"),
        ("---\na: [" + "1," * 97 + "]\n", 11, "1,000 keys and values"),
    ],
)
def test_limits_are_for_the_whole_file(low_limits, piece, times, limit):
    parse_manifests((piece * (times - 1)).encode(), "f")
    with pytest.raises(ManifestError, match=f"more than {limit}"):
        parse_manifests((piece * times).encode(), "f")


def test_a_password_that_looks_like_an_alias_is_not_quoted(tmp_path):
    (tmp_path / "config").write_text(KUBECONFIG.replace("secret", "*hunter2"))
    with pytest.raises(config.KubeconfigError, match="alias") as raised:
        config.load(tmp_path / "config")
    assert "hunter2" not in str(raised.value)
