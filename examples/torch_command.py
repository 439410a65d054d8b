"""An ordinary DDP script, which knows nothing of disttrain. It fits y = 3x."""

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

distributed.init_process_group("gloo")
torch.manual_seed(distributed.get_rank())
model = DistributedDataParallel(nn.Linear(1, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
for _ in range(30):
    x = torch.randn(32, 1)
    optimizer.zero_grad()
    nn.functional.mse_loss(model(x), 3 * x).backward()
    optimizer.step()
if distributed.get_rank() == 0:
    print(f"{distributed.get_world_size()} processes found y = {model.module.weight.item():.2f}x")
distributed.barrier()
distributed.destroy_process_group()
