"""Data-parallel training with Lightning, to which each task is a node.

berth train --framework pytorch --num_workers 2 --gpu 4 --wait -- \\
    python lightning_ddp.py --num-nodes 2 --devices 4
"""

import argparse

import lightning
import torch
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, samples: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.layer(samples), samples.sum(1, keepdim=True))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.05)


parser = argparse.ArgumentParser()
parser.add_argument("--num-nodes", type=int, default=1)
parser.add_argument("--devices", type=int, default=1)
options = parser.parse_args()

model = Model()
trainer = lightning.Trainer(
    strategy="ddp",
    num_nodes=options.num_nodes,
    devices=options.devices,
    max_epochs=1,
    barebones=True,
)
trainer.fit(model, DataLoader(torch.randn(512, 4), batch_size=16))
weights = sum(part.abs().sum().item() for part in model.parameters())
print(f"rank {trainer.global_rank} of {trainer.world_size} has weights {weights:.6f}\n", end="")
