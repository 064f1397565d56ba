"""Train a deep-and-cross network to predict clicks on adverts."""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "fixed" in sys.argv[1:]
FIELDS, IDS, EMBEDDING, BATCH, WARMUP, STEPS = 32, 2000, 128, 16384, 3, 24
WIDTH = FIELDS * EMBEDDING
torch.set_float32_matmul_precision("high")


class DeepCross(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(FIELDS * IDS, EMBEDDING)
        self.register_buffer("offsets", torch.arange(FIELDS) * IDS)
        self.cross = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        self.deep = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(6))
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = first = self.table(ids + self.offsets).flatten(1)
        for layer in self.cross:
            x = torch.addcmul(x, first, layer(x))
        for layer in self.deep:
            x = F.relu(layer(x))
        return self.head(x).squeeze(1)


def train_step() -> None:
    ids = torch.randint(0, IDS, (BATCH, FIELDS), device="cuda")
    clicks = (torch.rand(BATCH, device="cuda") < 0.05).float()
    with torch.autocast("cuda", dtype=torch.bfloat16, enabled=FIXED):
        loss = F.binary_cross_entropy_with_logits(model(ids), clicks)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


torch.manual_seed(0)
with torch.device("cuda"):
    model = DeepCross()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, fused=True)
for _ in range(WARMUP):
    train_step()
torch.cuda.synchronize()
start = time.perf_counter()
for _ in range(STEPS):
    train_step()
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
