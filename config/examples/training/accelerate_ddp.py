"""Data-parallel training with accelerate, whose launcher needs no flags and no configuration.

berth train --framework pytorch --num_workers 2 --gpu 4 --wait -- \\
    accelerate launch accelerate_ddp.py
"""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

accelerator = Accelerator()
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
model, optimizer, batches = accelerator.prepare(
    model, optimizer, DataLoader(torch.randn(512, 4), batch_size=16)
)
for samples in batches:
    optimizer.zero_grad()
    accelerator.backward(torch.nn.functional.mse_loss(model(samples), samples.sum(1, keepdim=True)))
    optimizer.step()

weights = sum(part.abs().sum().item() for part in model.parameters())
rank, size = accelerator.process_index, accelerator.num_processes
print(f"rank {rank} of {size} has weights {weights:.6f}\n", end="")
accelerator.end_training()
