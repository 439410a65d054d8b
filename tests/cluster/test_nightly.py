"""The nightly example as it is written, with its own service account."""

import json
import re

import pytest

from tests.support.cluster_backends import ROOT, CommandError


def test_a_night_trains_into_a_dated_folder_and_a_bad_one_changes_nothing(cluster, namespace):
    models = namespace.claim("models")
    example = (ROOT / "examples" / "nightly.yaml").read_text()
    example = re.sub(r"image: \S+", f"image: {cluster.images['operator']}", example)
    example = example.replace("  timeZone:", "  suspend: true\n  timeZone:")  # should 02:00 strike

    def night(name):
        """The Job's last condition, and the DistTrainingJob that it made."""
        namespace.kubectl("create", "job", name, "--from=cronjob/nightly")

        def ended():
            conditions = namespace.get("job", name)["status"].get("conditions", [])
            return next(
                (c["type"] for c in conditions if c["type"] in ("Complete", "Failed")), None
            )

        ending = namespace.wait_until(ended, f"{name} to end")
        (made,) = json.loads(namespace.kubectl("get", "dtj", "-o=json"))["items"]
        return ending, made

    namespace.apply(example)
    ending, made = night("good")
    assert ending == "Complete", namespace.dump()
    day = made["metadata"]["creationTimestamp"][:10]
    assert made["metadata"]["name"] == f"nightly-{day}"
    output = models / "nightly" / day
    before = {file.name: file.read_bytes() for file in output.iterdir() if file.is_file()}
    assert json.loads(before["manifest.json"])["metrics"]["validation"]["auc"] >= 0.95

    account = f"--as=system:serviceaccount:{namespace.name}:nightly"
    with pytest.raises(CommandError, match="forbidden"):
        namespace.kubectl(account, "delete", "dtj", f"nightly-{day}")

    namespace.kubectl("delete", "dtj", f"nightly-{day}")
    namespace.apply(example.replace("rounds: 50", "rounds: 1").replace("0.95", "0.9999"))
    ending, made = night("bad")
    status = made["status"]
    assert (ending, status["reason"], status["attempt"]) == ("Failed", "QualityGateFailed", 1)
    assert "qualityGate needs at least 0.9999" in namespace.kubectl("logs", "job/bad")
    assert namespace.get("job", "bad")["status"]["failed"] == 1
    assert before == {file.name: file.read_bytes() for file in output.iterdir() if file.is_file()}
