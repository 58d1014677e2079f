"""Trains until it is told to stop, then finishes its step and saves. A new run goes on from there.

Usage: python pytorch_save_on_signal.py CHECKPOINT_FILE STEPS
"""

import signal
import sys
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, TensorDataset

checkpoint, steps = Path(sys.argv[1]), int(sys.argv[2])
told_to_stop = []
# Ctrl-C reaches the loader's workers too. They survive it because they inherit this handler.
for stop_signal in (signal.SIGTERM, signal.SIGINT):
    signal.signal(stop_signal, lambda number, _: told_to_stop.append(number))

inputs = torch.randn(100_000, 8)
loader = DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), 10, num_workers=2)
batches = iter(loader)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
step = 0
if checkpoint.exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    step = saved["step"]
print(f"starts at step {step}", flush=True)

while step < steps and not told_to_stop:
    # One step takes many batches, so it needs the loader's workers to the end.
    optimizer.zero_grad()
    for _ in range(10):
        features, labels = next(batches)
        torch.nn.functional.mse_loss(model(features), labels).div(10).backward()
        time.sleep(0.05)
    optimizer.step()
    step += 1
    print(f"step {step}", flush=True)

draft = checkpoint.with_suffix(".new")
torch.save({"model": model.state_dict(), "step": step}, draft)
draft.replace(checkpoint)
print(f"saved at step {step}", flush=True)
sys.exit(0 if step == steps else 128 + told_to_stop[0])
