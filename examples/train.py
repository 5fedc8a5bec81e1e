"""Trains a small model on several processes: torchrun --nproc-per-node 2 train.py

With BREAK_LINKS_MS set, it breaks every link that often. The weights come out the same, bit for bit.
"""

import hashlib
import os

import torch
import torch.distributed as dist

import verbline.torch

dist.init_process_group("verbline")

runtime = verbline.torch.runtime()


def break_links() -> None:
    for peer in runtime.endpoints():
        peer.replace_link()


if period := float(os.environ.get("BREAK_LINKS_MS", 0)):
    runtime.every(period / 1000, break_links)

torch.manual_seed(dist.get_rank())
layers = torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(200):
    batch = torch.randn(64, 256)
    loss = (model(batch) - batch[:, :1]).square().mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

weights = hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in model.parameters())).hexdigest()
recoveries = sum(peer.stats.recoveries for peer in runtime.endpoints())
print(f"rank {dist.get_rank()}: loss {loss:.3f}, weights {weights[:16]}, {recoveries} recoveries\n", end="")
dist.barrier()  # An endpoint is listed only until its peer leaves.
dist.destroy_process_group()
