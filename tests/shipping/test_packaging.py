"""Installed outside the checkout, from a wheel or a git URL, disttrain trains and reports.

The fresh environments borrow this one's libraries as a plain folder on their path. Python reads
no .pth file in such a folder, so the editable disttrain does not come along.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = ("disttrain", "disttrain_operator", "disttrain_worker")


def run(*command, cwd):
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "GIT_"))}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a new repository, so that what is not committed yet is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in "disttrain", "operator", "worker":
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, folder)
    settings = ("user.name=test", "user.email=test@example.com", "commit.gpgsign=false")
    for words in ["init"], ["add", "."], ["commit", "--message=test"]:
        run("git", *(word for s in settings for word in ("-c", s)), *words, cwd=folder)
    return folder


def wheel(repository, folder):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=repository)
    return str(next(folder.glob("*.whl")))


def git_url(repository, _):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_trains_and_reports(repository, tmp_path, source):
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    libraries = next(environment.glob("lib/python*/site-packages"))
    (libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python, disttrain = environment / "bin/python", environment / "bin/disttrain"
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *options, source(repository, tmp_path), cwd=tmp_path)

    for package in PACKAGES:
        assert (libraries / package / "py.typed").exists()
    assert "Apache License" in next(libraries.glob("disttrain-*/licenses/LICENSE")).read_text()
    assert str(ROOT) not in run(python, "-c", "import sys; print(*sys.path)", cwd=tmp_path).split()

    shutil.copy(ROOT / "examples" / "iris.yaml", tmp_path)
    assert "iris succeeded" in run(disttrain, "run", "iris.yaml", cwd=tmp_path)
    metrics = json.loads((tmp_path / "out/iris/manifest.json").read_text())["metrics"]
    assert metrics["validation"]["accuracy"] > 0.85
    page = tmp_path / run(disttrain, "report", "out/iris", cwd=tmp_path).strip()
    assert "petal" in page.read_text()


def test_the_changelog_and_the_examples_know_this_version():
    assert f"## {version('disttrain')}" in (ROOT / "CHANGELOG.md").read_text()
    image = f"image: disttrain-operator:{version('disttrain')}\n"
    assert image in (ROOT / "examples" / "nightly.yaml").read_text()
