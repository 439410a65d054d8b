"""Reads a stored spec, which the API server has checked only as far as a CRD can."""

import json

from pydantic import ValidationError

from disttrain.errors import SpecError
from disttrain.job import Job, RunPolicy
from disttrain.problems import dotted, first_problem
from disttrain_operator.views.objects import JobView


def read_job(view: JobView) -> Job:
    try:
        return Job.model_validate(view.header | {"spec": json.loads(view.spec_json)})
    except ValidationError as error:
        path, problem = first_problem(error, Job)
        raise SpecError(f"{dotted(path)}: {problem}") from None


def read_policy(view: JobView) -> RunPolicy:
    """A job that is wrong elsewhere is still cleaned up as it asks."""
    try:
        return RunPolicy.model_validate(json.loads(view.spec_json).get("runPolicy", {}))
    except ValidationError:
        return RunPolicy()
