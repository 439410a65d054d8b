"""A job that asks for a GPU gets one or fails. XGBoost itself would warn and use the CPU."""

import json
import warnings

import numpy as np
import xgboost

from disttrain.errors import DeviceError


def device_params(gpus: int, asked: object) -> dict[str, str]:
    """What the job's GPUs add to its parameters, whose own `device` is `asked`."""
    if not gpus:
        if asked == "cuda":
            raise DeviceError("params.device is cuda; ask for nvidia.com/gpu in resources too")
        return {}
    if asked == "cpu":
        return {}
    if not xgboost.build_info()["USE_CUDA"]:
        raise DeviceError(
            "resources ask for a GPU, but this XGBoost is built for the CPU alone; use the CUDA"
            " variant of the worker image, or the package xgboost in place of xgboost-cpu"
        )
    if not _trial_device().startswith("cuda"):
        raise DeviceError(
            "resources ask for a GPU, but CUDA finds none for this rank; every replica needs a GPU"
            " of its own and a working driver"
        )
    return {"device": "cuda"}


def _trial_device() -> str:
    """Where XGBoost really trains when told `cuda`. Call it before joining the collective."""
    matrix = xgboost.DMatrix(np.zeros((1, 1)), label=[0])
    with warnings.catch_warnings(action="ignore"):
        booster = xgboost.train({"device": "cuda"}, matrix, 1)
    return str(json.loads(booster.save_config())["learner"]["generic_param"]["device"])
