"""Train a point transformer to label the parts of scanned objects."""

import sys
import time

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import nn

FIXED = "fixed" in sys.argv[1:]
POINTS, BATCH, WIDTH, HEADS, DEPTH, PARTS, WARMUP, STEPS = 3072, 8, 512, 8, 5, 48, 3, 14


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.to_qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.to_out = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = rearrange(self.to_qkv(self.norm(x)), "b n (three h d) -> three b h n d", three=3, h=HEADS)
        if FIXED:
            mixed = F.scaled_dot_product_attention(q, k, v)
        else:
            dots = torch.einsum("bhid,bhjd->bhij", q, k) * q.shape[-1] ** -0.5
            weights = dots.softmax(dim=-1)
            mixed = torch.einsum("bhij,bhjd->bhid", weights, v)
        x = x + self.to_out(rearrange(mixed, "b h n d -> b n (h d)"))
        return x + self.mlp(x)


def train_step() -> None:
    points = torch.randn(BATCH, POINTS, 8, device="cuda")
    parts = torch.randint(0, PARTS, (BATCH * POINTS,), device="cuda")
    with torch.autocast("cuda", dtype=torch.bfloat16):
        loss = F.cross_entropy(model(points).flatten(0, 1), parts)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


torch.manual_seed(0)
with torch.device("cuda"):
    model = nn.Sequential(nn.Linear(8, WIDTH), *(Block() for _ in range(DEPTH)), nn.Linear(WIDTH, PARTS))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
for _ in range(WARMUP):
    train_step()
torch.cuda.synchronize()
start = time.perf_counter()
for _ in range(STEPS):
    train_step()
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
