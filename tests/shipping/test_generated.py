"""What is generated or pinned must follow its source."""

import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from scripts import generate, pin
from scripts.reference import reference


def test_the_crd_and_the_reference_are_fresh():
    assert generate.CRD.read_text() == generate.crd(), "run `make generate`"
    assert generate.REFERENCE.read_text() == reference(), "run `make generate`"


@pytest.mark.parametrize(("name", "requirements"), pin.wanted().items(), ids=pin.wanted())
def test_pins_satisfy_the_project(name, requirements):
    lines = (pin.ROOT / "requirements" / f"{name}.txt").read_text().splitlines()[1:]
    pins = {canonicalize_name(name): version for name, version in (x.split("==") for x in lines)}
    for requirement in map(Requirement, requirements):
        if not requirement.marker or requirement.marker.evaluate({"sys_platform": "linux"}):
            version = pins.get(canonicalize_name(requirement.name))
            assert version and version in requirement.specifier, f"{requirement}: run `make pin`"


def test_the_chart_and_deploy_carry_the_projects_version():
    version = tomllib.loads((pin.ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((generate.CHART / "Chart.yaml").read_text())
    values = yaml.safe_load((generate.CHART / "values.yaml").read_text())
    images = yaml.safe_load((pin.ROOT / "deploy" / "kustomization.yaml").read_text())["images"]
    tags = [values[part]["image"].rpartition(":")[2] for part in ("operator", "worker")]
    assert {chart["appVersion"], *tags, *(image["newTag"] for image in images)} == {version}
