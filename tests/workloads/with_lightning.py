#!/usr/bin/env python3
"""Trains with Lightning's DDP, which finds its ranks in Slurm's variables. Needs --ntasks-per-node."""

import os

import lightning
import torch
from steps import Steps
from torch.utils.data import DataLoader

WIDTH = 256
BATCH = 16


class Model(lightning.LightningModule):
    def __init__(self, steps: Steps) -> None:
        super().__init__()
        self.steps = steps
        self.layer = torch.nn.Linear(WIDTH, WIDTH)

    def training_step(self, batch: torch.Tensor, index: int) -> torch.Tensor:
        self.steps.begin(index + 1, self.global_rank)
        return (self.layer(batch) - batch).square().mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


def main() -> None:
    steps = Steps(__doc__)
    trainer = lightning.Trainer(
        strategy="ddp",
        devices=int(os.environ["SLURM_NTASKS_PER_NODE"]),
        num_nodes=int(os.environ["SLURM_NNODES"]),
        max_epochs=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    samples = torch.randn(steps.count * trainer.world_size * BATCH, WIDTH)
    trainer.fit(Model(steps), DataLoader(samples, batch_size=BATCH, num_workers=1))
    if trainer.is_global_zero:
        print("with_lightning: ok")


if __name__ == "__main__":
    main()
