"""Interpreters that can import only some packages, as after installing just those.

The packages are links into this environment, so nothing is downloaded.
"""

import subprocess
import sys
import tomllib
from importlib.metadata import distribution, distributions
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def extra_requirements(extra):
    """What `pip install disttrain[extra]` asks for."""
    lines = list(_PROJECT["dependencies"])
    for line in _PROJECT["optional-dependencies"][extra]:
        others = Requirement(line).extras if line.startswith(_PROJECT["name"]) else None
        lines += (
            [own for other in others for own in extra_requirements(other)] if others else [line]
        )
    return lines


def environment(folder, requirements, *, with_disttrain=False):
    """A folder with the required packages and all that they require."""
    libraries = folder / "libraries"
    libraries.mkdir()
    wanted, seen = [(Requirement(line), "") for line in requirements], set()
    for requirement, extra in wanted:
        key = (requirement.name, *requirement.extras)
        if key in seen or not (requirement.marker is None or _holds(requirement, extra)):
            continue
        seen.add(key)
        name = requirement.name  # `make` installs xgboost-cpu in the place of xgboost
        installed = next(iter(distributions(name=name)), None) or distribution(f"{name}-cpu")
        for name in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (libraries / name).exists():
                (libraries / name).symlink_to(installed.locate_file(name))
        extras = ["", *requirement.extras]
        wanted += [(Requirement(line), e) for line in installed.requires or [] for e in extras]
    if with_disttrain:
        for package in ROOT / "disttrain", ROOT / "worker/disttrain_worker":
            (libraries / package.name).symlink_to(package)
        (metadata,) = Path(distribution("disttrain").locate_file("")).glob("disttrain-*.dist-info")
        (libraries / metadata.name).symlink_to(metadata)
    return libraries


def _holds(requirement, extra):
    return requirement.marker.evaluate({"extra": extra})


def run_python(libraries, program, *arguments):
    """The program's output. It gets no site-packages, no variables and so no locale."""
    start = f"import sys; sys.path.append({str(libraries)!r})\n"
    command = [sys.executable, "-I", "-S", "-c", start + program, *map(str, arguments)]
    variables = {"AWS_EC2_METADATA_DISABLED": "true", "OMP_NUM_THREADS": "1", "LC_ALL": "C"}
    variables |= {"ORT_DISABLE_TELEMETRY": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}
    done = subprocess.run(
        command, cwd=libraries.parent, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
