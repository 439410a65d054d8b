"""`disttrain convert`: Kubeflow's v1 XGBoostJob and PyTorchJob as DistTrainingJobs."""

from disttrain.convert.conversion import Conversion, convert_file

__all__ = ["Conversion", "convert_file"]
