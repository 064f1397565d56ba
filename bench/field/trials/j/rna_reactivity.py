"""Train a transformer to predict the chemical reactivity of each base of long RNA sequences."""

import sys
import time

import torch
from torch import nn
from torch.nn import functional

FIXED = "fixed" in sys.argv[1:]
BATCH, LENGTH, WIDTH, HEADS, LAYERS, WARMUP, STEPS = 8, 2048, 512, 8, 6, 3, 20


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        if FIXED:
            mixed = functional.scaled_dot_product_attention(q, k, v)
        else:
            scores = q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5
            weights = scores.softmax(-1)
            mixed = weights @ v
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Reactivity(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.base = nn.Linear(4, WIDTH)
        self.position = nn.Parameter(0.02 * torch.randn(LENGTH, WIDTH))
        self.blocks = nn.Sequential(*[Block() for _ in range(LAYERS)])
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2))

    def forward(self, bases: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.base(bases) + self.position))


torch.manual_seed(0)
with torch.device("cuda"):
    model = Reactivity()
    sequences = functional.one_hot(torch.randint(4, (WARMUP + STEPS, BATCH, LENGTH)), 4).float()
    measured = torch.rand(WARMUP + STEPS, BATCH, LENGTH, 2)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
for step in range(WARMUP + STEPS):
    if step == WARMUP:
        torch.cuda.synchronize()
        start = time.perf_counter()
    with torch.autocast("cuda", dtype=torch.bfloat16):
        loss = functional.l1_loss(model(sequences[step]).float(), measured[step])
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"mean absolute error {loss.item():.4f}")
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
