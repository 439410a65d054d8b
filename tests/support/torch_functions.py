"""Users' functions for the tests of `torch.function`. Each asserts on the ranks themselves."""

import os
import signal

import numpy as np
import psutil
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel


def gathered(value):
    values = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


def ids_of(loader):
    return [features[:, 0].int().tolist() for features, _ in loader]


def uneven(job):
    """101 rows, whose first feature is their number."""
    for shuffle in (False, True):
        loader = job.dataset().to_torch(batch_size=25, shuffle=shuffle)
        model = DistributedDataParallel(nn.Linear(1, 101, bias=False))
        for features, _ in loader:
            own = model(torch.ones(len(features), 1)).gather(1, features.long())
            (own.mean() * loader.batch_weight / len(loader)).backward()
        # A row's weight is the gradient of the parameter that it alone touches.
        torch.testing.assert_close(model.module.weight.grad, torch.full((101, 1), 1 / 101))
        epochs = [gathered(ids_of(loader)) for _ in range(2)]
        for ranks in epochs:
            assert {len(batches) for batches in ranks} == {len(loader)} == {2}
            assert sorted(n for batches in ranks for b in batches for n in b) == list(range(101))
        assert (epochs[0] != epochs[1]) == shuffle


def raw_columns(job):
    dataset = job.dataset().select(["town", "age"])
    loader = dataset.to_torch(64, shuffle=True, collate_fn=dict, prefetch=2)
    rows = [pair for batch in loader for pair in zip(batch["town"], batch["age"], strict=True)]
    read = list(zip(*dataset.to_arrow().select(["town", "age"]).to_pydict().values(), strict=True))
    assert rows != read
    for together in (rows, read):
        together[:] = sorted((str(t), int(age)) for part in gathered(together) for t, age in part)
    assert rows == read
    (features,) = next(iter(dataset.to_torch(8)))
    assert features.shape == (8, 2)


def classify(job):
    """With batch normalisation, dropout, a schedule and noise from NumPy. It can end itself."""
    train = job.dataset().to_torch(32, shuffle=True, prefetch=2)
    layers = [nn.Linear(train.num_features, 33), nn.BatchNorm1d(33), nn.ReLU(), nn.Dropout(0.2)]
    model = DistributedDataParallel(nn.Sequential(*layers, nn.Linear(33, len(train.classes))))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3], 0.2)
    state = {"model": model, "optimizer": optimizer, "schedule": schedule, "train": train}
    for epoch in range(job.load_checkpoint(**state).get("epoch", 0), 4):
        for x, y in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x + np.random.normal() / 100), y).backward()
            optimizer.step()
            if job.rank == 1 and os.environ.get("STOP") == f"{epoch}:{train.state_dict()['step']}":
                os.kill(os.getpid(), signal.SIGTERM)
                job._runtime.watchdog.await_trouble(60)
            if job.checkpoint_due:
                job.save_checkpoint(**state, epoch=epoch)
        schedule.step()
    model.eval()
    pairs = [(y, model(x).softmax(1)[:, 1].detach()) for x, y in job.dataset().to_torch()]
    job.report(**job.evaluate(*map(torch.cat, zip(*pairs, strict=True)), "accuracy"))
    return model


def without_data(job):
    total = torch.ones(1, device=job.device)
    distributed.all_reduce(total)
    assert total == job.world_size
    distributed.new_group()
    listening = [c for c in psutil.Process().net_connections() if c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    tied = nn.Linear(2, 2)
    return nn.Sequential(tied, tied)


def mistaken(job):
    match job.params["mistake"]:
        case "alone" if job.rank == 0:
            job.save_checkpoint(step=1)
        case "pickle":
            job.save_checkpoint(settings={"when": range(3)})
        case "result":
            return {}
        case "dataset":
            job.dataset()
    return None


def with_and_without_label(job):
    train = job.dataset("train")
    train.ignore(["bought"]).to_torch()
    job.dataset("validation").to_torch()
    return torch.nn.Linear(train.to_torch().num_features, 1)


def unlabelled(job):
    for name in ("train", "validation"):
        assert job.dataset(name).select(["age", "town"]).to_torch().features == ["age"]
