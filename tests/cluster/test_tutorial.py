"""docs/tutorial.md from its first line to its last, in a fresh clone and a new environment."""

import shutil
import subprocess

import pytest

from tests.support.tutorial import INSTALL, ROOT, assert_shown, blocks, follow, steps


@pytest.mark.slow
@pytest.mark.timeout(1800, func_only=True)
def test_a_new_user_sees_what_the_page_shows(cluster, namespace, tmp_path):
    clone, kubeconfig = tmp_path / "clone", tmp_path / "kubeconfig"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    shutil.copy(cluster.env["KUBECONFIG"], kubeconfig)
    env = cluster.env | {"KUBECONFIG": str(kubeconfig), "PYTHONPATH": ""}
    (install,) = blocks(steps()[INSTALL], "sh")
    subprocess.run(["bash", "-ec", install], cwd=clone, env=env, check=True)

    namespace.claim("models")
    namespace.kubectl(
        *("config", "set-context", "--current", "--kubeconfig", kubeconfig),
        *("--namespace", namespace.name),
    )
    text, folder = "".join(steps(without=[INSTALL]).values()), clone / "out/tutorial"
    with cluster.network():
        printed = follow(text, folder, folder / ".venv/bin", env)
    assert_shown(text, printed)
