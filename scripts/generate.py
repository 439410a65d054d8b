"""Rewrites what is generated: the CRD, the field reference, the editors' schema, and deploy/."""

import re
import subprocess
from pathlib import Path

import yaml

from disttrain.crd.definition import definition
from disttrain.crd.policy import admission_policy
from scripts.editor_schema import editor_schema
from scripts.reference import reference

ROOT = Path(__file__).parents[1]
CHART = ROOT / "charts" / "disttrain"
CRD = CHART / "generated" / "crd.yaml"
REFERENCE = ROOT / "docs" / "reference.md"
EDITOR_SCHEMA = ROOT / "schema" / "disttrainingjob.schema.json"
DEPLOY = ROOT / "deploy" / "disttrain.yaml"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def crd() -> str:
    documents = [definition(), *admission_policy()]
    for document in documents:
        # Deleting a CRD deletes every job, so `helm uninstall` must leave it, with its checks.
        document["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
    text = yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=100)
    return f"# Written by `make generate` from disttrain/job/ and disttrain/status.py.\n{text}"


def deploy() -> str:
    helm = ["helm", "template", "disttrain", str(CHART), "--namespace", "disttrain-system"]
    text = subprocess.check_output([*helm, "--kube-version", "1.30.0"], text=True)
    text = re.sub(r"(?m)^(#.*)?\n", "", text)  # where these fall differs between Helm releases
    return f"# Written by `make generate` from charts/disttrain.\n{text}"


if __name__ == "__main__":
    CRD.write_text(crd())
    REFERENCE.write_text(reference())
    EDITOR_SCHEMA.write_text(editor_schema())
    DEPLOY.write_text(deploy())
