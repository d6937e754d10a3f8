import os

import pytest
import yaml

from haulout.kube import config
from haulout.kube.config import KubeconfigError

PLAIN = """\
current-context: one
contexts:
- {name: one, context: {cluster: c, user: u, namespace: team}}
- {name: two, context: {cluster: c}}
clusters:
- {name: c, cluster: {server: "https://127.0.0.1:1", certificate-authority: pki/ca.crt}}
users:
- name: u
  user:
    token: s3cret
"""


@pytest.fixture(autouse=True)
def no_kubeconfig_of_this_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_a_list_is_merged_with_the_first_definition_winning(tmp_path, monkeypatch):
    first = write(tmp_path / "a/config", "clusters: null\nusers: [{name: u, user: {tokenFile: token}}]")
    second = write(tmp_path / "b/config", PLAIN)
    third = write(tmp_path / "c/config", "current-context: two\ncontexts: [{name: three, context: {}}]")
    empty = write(tmp_path / "empty", "")
    paths = ["", tmp_path / "missing", empty, first, second, third]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))

    found = config.load()

    assert (found.context, found.namespace) == ("one", "team")
    assert (found.user.token, found.user.token_file) == ("", str(tmp_path / "a/token"))
    assert found.cluster.certificate_authority == str(tmp_path / "b/pki/ca.crt")
    assert config.contexts() == ["one", "three", "two"]


def test_flags_come_before_the_variable_and_that_before_the_home_folder(tmp_path, monkeypatch):
    write(tmp_path / ".kube/config", PLAIN.replace("team", "home"))
    assert config.load().namespace == "home"
    monkeypatch.setenv("KUBECONFIG", str(write(tmp_path / "listed", PLAIN.replace("team", "listed"))))
    assert config.load().namespace == "listed"
    assert config.load(write(tmp_path / "flag", PLAIN)).namespace == "team"
    assert config.load(None, "two").user.token == ""


@pytest.mark.parametrize(
    ("host", "server"), [("127.0.0.1", "https://127.0.0.1:6443"), ("::1", "https://[::1]:6443")]
)
def test_a_pod_uses_its_service_account(tmp_path, monkeypatch, host, server):
    monkeypatch.setattr(config, "SERVICE_ACCOUNT", write(tmp_path / "account/namespace", "ours").parent)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    found = config.load()
    assert (found.cluster.server, found.namespace) == (server, "ours")
    assert found.user.token_file == str(tmp_path / "account/token")


def test_a_mistyped_variable_does_not_fall_back_to_the_pods_own_cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "SERVICE_ACCOUNT", write(tmp_path / "account/namespace", "ours").parent)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "tenant"))
    with pytest.raises(KubeconfigError, match=r"no kubeconfig at .*tenant"):
        config.load()


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN + "- {name: odd, user: {exec: 5}}\npreferences: {}\n",
        yaml.safe_dump(yaml.safe_load(PLAIN), default_flow_style=True),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    assert config.load(write(tmp_path / "saved", saved)) == config.load(write(tmp_path / "clean", PLAIN))


@pytest.mark.parametrize(
    ("content", "context", "message"),
    [
        (PLAIN, "nope", "no context named 'nope'"),
        (PLAIN.replace("current-context: one", ""), None, "no current context"),
        (PLAIN.replace("name: c,", "name: other,"), None, "no cluster named 'c'"),
        (PLAIN.replace("server:", "sever:"), None, "cluster 'c' in .*`server`"),
        (PLAIN.replace("s3cret", "s3cret: x"), None, "not valid YAML at line 10"),
        (PLAIN.replace("token:", "client-key-data:") + "    as: 1", None, "user 'u' in .*base64"),
        ("just s3cret words", None, "is not a kubeconfig"),
        (b"\x7fELF\x00\xff", None, "is not a kubeconfig"),
        ("a: &a [*a]", None, "is not a kubeconfig"),
    ],
)
def test_a_bad_file_gets_one_line_that_quotes_no_credential(tmp_path, content, context, message):
    with pytest.raises(KubeconfigError, match=message) as raised:
        config.load(write(tmp_path / "config", content), context)
    said = str(raised.value).replace(str(tmp_path), "")
    assert "s3cret" not in said
    assert "\n" not in said


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(KubeconfigError, match=r"cannot read kubeconfig .*gone: No such file"):
        config.load(tmp_path / "gone")
    with pytest.raises(KubeconfigError, match=r"no kubeconfig at .*\.kube/config"):
        config.load()


def test_a_user_that_is_not_defined_has_no_credentials(tmp_path):
    path = tmp_path / "config"
    path.write_text(PLAIN.replace("name: u", "name: other"))
    assert config.load(path, None).user == config.User()
