#!/usr/bin/env python3
"""Trains with Hugging Face Accelerate. Start it with `accelerate launch`, or with ranks=torch."""

import torch
from accelerate import Accelerator
from steps import Steps

WIDTH = 256


def main() -> None:
    steps = Steps(__doc__)
    accelerator = Accelerator()
    layer = torch.nn.Linear(WIDTH, WIDTH)
    model, optimizer = accelerator.prepare(layer, torch.optim.SGD(layer.parameters(), lr=0.1))
    for step in range(1, steps.count + 1):
        steps.begin(step, accelerator.process_index)
        batch = torch.randn(64, WIDTH, device=accelerator.device)
        loss = (model(batch) - batch).square().mean()
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
        losses = accelerator.gather(loss.detach())
        accelerator.print(f"step {step}: loss {losses.mean().item():.3f} on {len(losses)} ranks", flush=True)
    accelerator.print("with_accelerate: ok")
    accelerator.end_training()


if __name__ == "__main__":
    main()
