"""Prints what some extras require, with XGBoost's small build: `requirements.py worker,submit`.

The extras name `xgboost`, because `xgboost-cpu` would overwrite the files of a user's own. On Linux
that brings CUDA code and NCCL, which the images and a fresh environment can do without.
"""

import re
import sys
import tomllib
from collections.abc import Iterable, Iterator
from importlib.metadata import distributions
from pathlib import Path

SETTINGS = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())


def of_extras(extras: Iterable[str]) -> Iterator[str]:
    for extra in extras:
        for line in SETTINGS["project"]["optional-dependencies"][extra]:
            own = re.fullmatch(r"disttrain\[(.+)\]", line)
            yield from of_extras(own[1].split(",")) if own else [line]


if __name__ == "__main__":
    wanted = sorted(set(of_extras(sys.argv[1].split(","))))
    # macOS has no such build, nor any need of one.
    keeps_name = sys.platform == "darwin" or any(distributions(name="xgboost"))
    for line in wanted:
        print(line if keeps_name else line.replace("xgboost>", "xgboost-cpu>"))
