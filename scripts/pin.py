"""Writes requirements/*.txt: the exact packages of each image, resolved from pyproject.toml."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
CUDA_ONLY = ("cuda-", "nvidia-", "triton")
REPORT_ONLY = ("jinja2", "matplotlib")  # no job imports them, so no image carries them
DATABASE_ONLY = ("alembic==", "mako==", "markupsafe==", "sqlalchemy==")  # studies live in memory
FULL_IMAGE = ("torch", "delta", "iceberg", "mlflow")


def wanted() -> dict[str, list[str]]:
    """The requirements behind each file."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = settings["project"]
    extras = project["optional-dependencies"]
    left_out = (project["name"], *REPORT_ONLY)
    lines = [line.replace("xgboost>", "xgboost-cpu>") for line in extras["predict"]]
    lines += extras["worker"]
    extras["worker"] = [line for line in lines if not line.startswith(left_out)]
    images = {image: project["dependencies"] + extras[image] for image in ("operator", "worker")}
    lines = [line for extra in FULL_IMAGE for line in extras[extra]]
    full = [line for line in lines if not line.startswith(project["name"])]
    return {"build": settings["build-system"]["requires"], **images, "full": full}


def resolve(requirements: list[str]) -> list[str]:
    pip = [sys.executable, "-m", "pip", "install", "--dry-run", "--ignore-installed", "--quiet"]
    report = json.loads(subprocess.check_output([*pip, "--report", "-", *requirements]))
    packages = [item["metadata"] for item in report["install"]]
    return sorted(f"{package['name'].lower()}=={package['version']}" for package in packages)


def beside_worker(requirements: list[str]) -> list[str]:
    """What the full image adds to the slim one. Which build of torch is the Dockerfile's choice."""
    worker, tested = (ROOT / "requirements" / f"{name}.txt" for name in ("worker", "development"))
    pins = resolve([*requirements, f"--constraint={worker}", f"--constraint={tested}"])
    added = set(pins).difference(worker.read_text().splitlines())
    return sorted(pin.partition("+")[0] for pin in added if not pin.startswith(CUDA_ONLY))


if __name__ == "__main__":
    if sys.platform != "linux" or sys.version_info[:2] != (3, 11):
        sys.exit("pip resolves for the Python that runs it, and the images are Linux with 3.11")
    for name, requirements in wanted().items():
        pins = beside_worker(requirements) if name == "full" else resolve(requirements)
        if name == "worker":
            pins = [pin for pin in pins if not pin.startswith(DATABASE_ONLY)]
        lines = ["# Written by `make pin` from pyproject.toml.", *pins]
        (ROOT / "requirements" / f"{name}.txt").write_text("\n".join(lines) + "\n")
