"""A real kill for want of memory: what the job says, and that its advice works."""

import re

from tests.support.cluster_namespace import job

# It keeps a checkpoint in its first attempt, and then needs 200 MiB beyond its libraries.
HUNGRY = """
import time

def main(job):
    if not job.load_checkpoint():
        job.save_checkpoint(first=job.attempt)
    elif job.attempt == 1:
        print("resumed")
    held = []
    for _ in range(8):
        held.append(b"x" * (25 << 20))
        time.sleep(0.25)
"""


def test_a_second_kill_ends_the_job_and_the_advice_resumes_it(namespace):
    claim = namespace.claim("work")
    (claim / "hungry.py").write_text(HUNGRY)

    def hungry(limit):
        return job(
            "hungry",
            xgboost={"function": "/mnt/claims/work/hungry.py:main"},
            data={"train": "sklearn://iris"},
            output="pvc://work/out",
            resources={"limits": {"memory": limit}},
        )

    namespace.apply(hungry("256Mi"))
    status = namespace.wait_for_phase("hungry", "Failed", timeout=200)
    # A starved monitor may miss the rank's growth, and then the kill counts as chance once more.
    assert (status["reason"], status["attempt"] <= 3) == ("OOMKilled", True)
    assert re.match(r"rank 0 ran out of memory .*with a limit of 256Mi", status["message"])
    (amount,) = re.findall(r"as a guess, set resources.limits.memory to (\w+)", status["message"])

    namespace.kubectl("delete", "dtj", "hungry")
    namespace.apply(hungry(amount))
    assert namespace.wait_for_phase("hungry", "Succeeded")["attempt"] == 1
    (pod,) = [p for p in namespace.pods("hungry") if p["status"]["phase"] != "Failed"]
    assert "resumed" in namespace.kubectl("logs", pod["metadata"]["name"])
