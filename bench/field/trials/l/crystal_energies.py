"""Regress the formation energies of crystals on their descriptors with a gated residual network."""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "fixed" in sys.argv[1:]
BATCH, FEATURES, WIDTH, DEPTH, BATCHES, EPOCHS = 16384, 256, 1280, 4, 8, 3
device = torch.device("cuda")


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        inner = int(8 * width / 3)
        if FIXED:
            inner = -(-inner // 64) * 64
        self.norm = nn.LayerNorm(width)
        self.gate = nn.Linear(width, inner, bias=False)
        self.up = nn.Linear(width, inner, bias=False)
        self.down = nn.Linear(inner, width, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.norm(x)
        gated = F.silu(self.gate(normed)) * self.up(normed)
        return x + self.down(gated)


def train_step(descriptors: torch.Tensor, energies: torch.Tensor) -> torch.Tensor:
    with torch.autocast(device.type, torch.bfloat16):
        loss = F.smooth_l1_loss(model(descriptors).float().squeeze(1), energies)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


torch.manual_seed(0)
with device:
    model = nn.Sequential(nn.Linear(FEATURES, WIDTH), *(Block(WIDTH) for _ in range(DEPTH)), nn.Linear(WIDTH, 1))
    descriptors = torch.randn(BATCHES * BATCH, FEATURES)
energies = descriptors[:, :16].sin().mean(1)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

for _ in range(2):
    train_step(descriptors[:BATCH], energies[:BATCH])
torch.cuda.synchronize()
start = time.perf_counter()
for epoch in range(EPOCHS):
    order = torch.randperm(len(energies), device=device)
    losses = [train_step(descriptors[rows], energies[rows]) for rows in order.split(BATCH)]
    print(f"epoch {epoch}: loss {torch.stack(losses).mean().item():.4f}")
steps = EPOCHS * BATCHES
print(f"RESULT {steps} {(time.perf_counter() - start) / steps * 1e3:.4f}")
