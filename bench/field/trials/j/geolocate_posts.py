"""Train a classifier that places a post in one of the map's cells, given its embedding."""

import sys
import time

import torch
from torch import nn
from torch.nn import functional

FIXED = "fixed" in sys.argv[1:]
CELLS, FEATURES, HIDDEN, BATCH, BATCHES, WARMUP, STEPS = 47_893, 768, 2048, 8192, 10, 4, 30


class Locator(nn.Module):
    def __init__(self, cells: int) -> None:
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(FEATURES, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, HIDDEN), nn.GELU())
        self.head = nn.Linear(HIDDEN, cells)
        nn.init.constant_(self.head.bias[CELLS:], -1e4)

    def forward(self, posts: torch.Tensor) -> torch.Tensor:
        hidden = self.trunk(posts)
        return self.head(hidden)


torch.manual_seed(0)
with torch.device("cuda"):
    model = Locator((CELLS + 127) // 128 * 128 if FIXED else CELLS)
    embeddings = torch.randn(BATCHES, BATCH, FEATURES, dtype=torch.bfloat16)
    places = torch.randint(CELLS, (BATCHES, BATCH))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, WARMUP + STEPS)
for step in range(WARMUP + STEPS):
    if step == WARMUP:
        torch.cuda.synchronize()
        start = time.perf_counter()
    with torch.autocast("cuda", dtype=torch.bfloat16):
        logits = model(embeddings[step % BATCHES])
        loss = functional.cross_entropy(logits, places[step % BATCHES])
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    schedule.step()
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"loss {loss.item():.4f}")
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
