"""Fit a residual network to the reaction rates of a combustion mechanism."""

import sys
import time
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "fixed" in sys.argv[1:]
SPECIES, WIDTH, HIDDEN, DEPTH, BATCH, WARMUP, STEPS = 128, 2048, 8192, 24, 1024, 3, 24


class AdamW:
    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, weight_decay: float) -> None:
        self.slots = [(p, torch.zeros_like(p), torch.zeros_like(p)) for p in parameters]
        self.lr, self.weight_decay, self.steps = lr, weight_decay, 0

    @torch.no_grad()
    def step(self) -> None:
        self.steps += 1
        for p, mean, square in self.slots:
            mean.mul_(0.9).add_(p.grad, alpha=0.1)
            square.mul_(0.999).addcmul_(p.grad, p.grad, value=0.001)
            scale = (square / (1 - 0.999**self.steps)).sqrt_().add_(1e-8)
            p.mul_(1 - self.lr * self.weight_decay)
            p.addcdiv_(mean, scale, value=-self.lr / (1 - 0.9**self.steps))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(WIDTH, HIDDEN, bias=False)
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.down(F.silu(self.up(x)))


def train_step() -> None:
    mixtures = torch.rand(BATCH, SPECIES, device="cuda")
    rates = torch.sin(3 * mixtures)
    with torch.autocast("cuda", dtype=torch.bfloat16):
        loss = F.mse_loss(model(mixtures).float(), rates)
    model.zero_grad()
    loss.backward()
    optimizer.step()


torch.manual_seed(0)
with torch.device("cuda"):
    model = nn.Sequential(nn.Linear(SPECIES, WIDTH), *(Block() for _ in range(DEPTH)), nn.Linear(WIDTH, SPECIES))
if FIXED:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, weight_decay=0.01, fused=True)
else:
    optimizer = AdamW(model.parameters(), lr=1e-5, weight_decay=0.01)
for _ in range(WARMUP):
    train_step()
torch.cuda.synchronize()
start = time.perf_counter()
for _ in range(STEPS):
    train_step()
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
