"""The `torch.function` task: the user's code, inside the ready process group."""

import logging

import torch

from disttrain.errors import SpecError
from disttrain_worker.neural.job import TorchJob
from disttrain_worker.neural.model_file import MODEL, About, publish_model
from disttrain_worker.neural.process_group import joined
from disttrain_worker.session import Session

log = logging.getLogger(__name__)


def run(session: Session) -> None:
    session.reserve([MODEL])
    with joined(session) as device:  # leaving it waits for all ranks to get through
        job = TorchJob(session, device)
        model = job._run()
    if not session.is_master:
        return
    if model is None:
        log.info("The function returned no model, so none is published")
        session.output.clear()
    elif isinstance(model, torch.nn.Module):
        signatures = list(job._encodings.known.values()) if job._encodings else []
        about = About(signature=signatures[0] if len(signatures) == 1 else None)
        publish_model(session, model, about, job._details())
    else:
        raise SpecError(f"the function returned a {type(model).__name__}, not a torch.nn.Module")
