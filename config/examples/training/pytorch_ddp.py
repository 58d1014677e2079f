"""Data-parallel training of a small model, which resumes from its checkpoint.

    berth train --framework pytorch --num_workers 2 --apart node --retries 1 --wait -- \\
        python pytorch_ddp.py %checkpoint_path%

With torchrun in place of python, each task has a process for each of its GPUs.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("checkpoints", type=Path)
parser.add_argument("--steps", type=int, default=300)
options = parser.parse_args()
checkpoint = options.checkpoints / "model.pt"

local_rank = int(os.environ["LOCAL_RANK"])
on_gpu = torch.cuda.is_available()
device = torch.device("cuda", local_rank) if on_gpu else torch.device("cpu")
if on_gpu:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if on_gpu else "gloo")
rank = dist.get_rank()
torch.manual_seed(rank)  # Each rank draws other samples, and starts from other weights.
model = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
first_step = 0
if checkpoint.exists():
    first_step, weights = torch.load(checkpoint, map_location="cpu")
    model.load_state_dict(weights)
print(f"attempt {os.environ['BERTH_ATTEMPT']} starts at step {first_step}", flush=True)

shared = DistributedDataParallel(model.to(device))
optimizer = torch.optim.SGD(shared.parameters(), lr=0.05)
for step in range(first_step, options.steps):
    samples = torch.randn(64, 4, device=device)
    loss = torch.nn.functional.mse_loss(shared(samples), samples.sum(1, keepdim=True).sin())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 100 == 0 or step == options.steps - 1:
        print(f"step {step} loss {loss.item():.4f}", flush=True)
        if rank == 0:
            torch.save((step + 1, model.state_dict()), checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)

total = sum(part.abs().sum().item() for part in model.parameters())
print(f"rank {rank} of {dist.get_world_size()} has weights {total:.6f}\n", end="")
dist.destroy_process_group()
