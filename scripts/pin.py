"""Writes requirements/*.txt: the exact packages of each image, resolved from pyproject.toml."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def wanted() -> dict[str, list[str]]:
    """The requirements behind each file."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = settings["project"]
    return {"build": settings["build-system"]["requires"]} | {
        image: project["dependencies"] + project["optional-dependencies"][image]
        for image in ("operator", "worker")
    }


def resolve(requirements: list[str]) -> list[str]:
    pip = [sys.executable, "-m", "pip", "install", "--dry-run", "--ignore-installed", "--quiet"]
    report = json.loads(subprocess.check_output([*pip, "--report", "-", *requirements]))
    packages = [item["metadata"] for item in report["install"]]
    return sorted(f"{package['name'].lower()}=={package['version']}" for package in packages)


if __name__ == "__main__":
    if sys.platform != "linux" or sys.version_info[:2] != (3, 11):
        sys.exit("pip resolves for the Python that runs it, and the images are Linux with 3.11")
    for name, requirements in wanted().items():
        lines = ["# Written by `make pin` from pyproject.toml.", *resolve(requirements)]
        (ROOT / "requirements" / f"{name}.txt").write_text("\n".join(lines) + "\n")
