import pytest
from typer.testing import CliRunner

from haulout.cli.main import build


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--lease-seconds=12", "is more than 80% of --lease-seconds 12"),
        ("--lease-renew-seconds=4", "is more than a third of --lease-deadline-seconds 10"),
        ("--registry-mirror=quay.io", "is not SOURCE=MIRROR"),
        ("--node-lease-namespace=a/b", "is not the name of a namespace"),
        ("--node-lease-namespace=kube-node-lease", "holds the kubelets'"),
    ],
)
def test_a_bad_flag_is_refused_before_the_kubeconfig_is_read(tmp_path, flag, message):
    done = CliRunner().invoke(build(["controller"]), ["controller", f"--kubeconfig={tmp_path}/none", flag])
    assert done.exit_code == 1
    assert message in " ".join(done.output.split())
