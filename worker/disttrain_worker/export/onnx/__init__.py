"""A model as one ONNX file: the encoding of raw columns, the learner, and the choice of a class.

The graph is written here, and not by a converter, because converters know nothing of our encoding
and get some of XGBoost's objectives wrong. It uses only standard operators, and no locale.
"""

from disttrain_worker.export.onnx.running import score
from disttrain_worker.export.onnx.writing import is_export, write

__all__ = ["is_export", "score", "write"]
