"""A model in a form that other servers run, checked against `predict` before it is written."""

from disttrain_worker.export.exporting import FORMATS, Format, export_model

__all__ = ["FORMATS", "Format", "export_model"]
