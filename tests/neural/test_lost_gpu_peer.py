"""Rank 0 can save although NCCL waits for a lost peer. CUDA and NCCL are stand-ins here.

They follow ProcessGroupNCCL.hpp: a collective returns at once, and holds up its caller's stream.
"""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from disttrain.environment import GPUS_VARIABLE, OUTCOME_VARIABLE
from disttrain.reports import Ending, Outcome
from disttrain_worker.neural import states
from disttrain_worker.neural.gradient_wait import GradientWait
from disttrain_worker.neural.learner import NetworkLearner
from disttrain_worker.runtime.watchdog import Interrupted, Watchdog
from disttrain_worker.training.learner import Schedule


class Cuda:
    def __init__(self, monkeypatch):
        self.stream = self.Stream()
        monkeypatch.setattr(torch.cuda, "Stream", self.Stream)
        monkeypatch.setattr(torch.cuda, "Event", lambda: self.Event(self))
        monkeypatch.setattr(torch.cuda, "set_stream", lambda new: setattr(self, "stream", new))

    class Stream:
        held_up = False

    class Event:
        def __init__(self, cuda):
            self.cuda = cuda

        def record(self):
            self.reached = not self.cuda.stream.held_up

        def query(self):
            return self.reached

        def synchronize(self):
            assert self.reached, "this would wait for ever"


class Line(NetworkLearner):
    """Its peer is lost in the all-reduce of step `last`, which leaves the gradients half summed."""

    score = export = None

    def __init__(self, cuda, last):
        self.cuda, self.last, watchdog = cuda, last, Watchdog(0, 120, sys.exit)
        self.runtime = SimpleNamespace(gang=SimpleNamespace(world_size=1), watchdog=watchdog)
        self.schedule = Schedule(1, ["loss"], None, 10)
        torch.manual_seed(0)
        network = torch.nn.Linear(1, 1)
        self.set_up(network, torch.optim.AdamW(network.parameters()), 0.1)
        self._wait = GradientWait(watchdog)

    def losses(self, model, epoch, first_step):
        for step in range(first_step, 10):
            if step == self.last:
                self.cuda.stream.held_up = True
                self.runtime.watchdog.trouble = Outcome(ending=Ending.PEER_LOST)
            yield model(torch.ones(1)).sum() * (torch.nan if step == self.last else 1)


def test_a_network_is_left_as_of_its_last_whole_step_on_a_stream_that_runs(monkeypatch):
    cuda = Cuda(monkeypatch)
    undisturbed = Line(cuda, last=None)
    for _ in zip(range(3), undisturbed.train(0, 0), strict=False):
        pass
    learner = Line(cuda, last=3)
    with pytest.raises(Interrupted):
        list(learner.train(0, 0))
    assert not cuda.stream.held_up
    for name, content in learner.state().items():
        saved, expected = states.loads(content), states.loads(undisturbed.state()[name])
        torch.testing.assert_close(saved.get("state", saved), expected.get("state", expected))


# As XGBoost waits for NCCL: in one call, without the GIL, and using all of a core.
SPINNING = """
import hashlib, os
from disttrain_worker.runtime import watchdog
watchdog._STUCK_SECONDS = watchdog._SPINNING_SECONDS = 0.2
guard = watchdog.Watchdog(1, 120, lambda outcome: os._exit(0))
guard.start()
__name__ = "xgboost.core"
with guard.protecting(rescue=lambda: print("saved", flush=True)):
    print("training", flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
"""


def test_trees_are_saved_while_xgboost_spins_on_a_gpu(tmp_path):
    variables = os.environ | {GPUS_VARIABLE: "1", OUTCOME_VARIABLE: str(tmp_path / "outcome")}
    command = [sys.executable, "-c", SPINNING]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as rank:
        assert rank.stdout.readline() == "training\n"
        rank.send_signal(signal.SIGTERM)
        assert rank.stdout.read() == "saved\n"
