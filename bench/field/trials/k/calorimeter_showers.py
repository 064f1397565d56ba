"""Train a flow-matching model of the energy that particle showers leave in a calorimeter."""

import sys
import time

import torch
from torch import nn

FIXED = "fixed" in sys.argv[1:]
BATCH, EVENTS, CELLS, WIDTH, BLOCKS, LOG_EVERY, WARMUP, STEPS = 8192, 131072, 512, 2048, 4, 10, 3, 30
torch.set_float32_matmul_precision("high")


class Velocity(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.logspace(0, 2, 64))
        self.enter = nn.Linear(CELLS + 128, WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.SiLU(), nn.Linear(4 * WIDTH, WIDTH))
            for _ in range(BLOCKS)
        )
        self.leave = nn.Linear(WIDTH, CELLS)

    def forward(self, cells: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        phase = t * self.frequencies
        hidden = self.enter(torch.cat([cells, phase.sin(), phase.cos()], 1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.leave(hidden)


torch.manual_seed(0)
with torch.device("cuda"):
    model = Velocity()
    showers = torch.empty(EVENTS, CELLS).exponential_().log1p_()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
for step in range(WARMUP + STEPS):
    if step == WARMUP:
        torch.cuda.synchronize()
        start = time.perf_counter()
    target = showers[torch.randint(EVENTS, (BATCH,), device="cuda")]
    noise = torch.randn_like(target)
    t = torch.rand(BATCH, 1, device="cuda")
    with torch.autocast("cuda", dtype=torch.bfloat16, enabled=FIXED):
        velocity = model(torch.lerp(noise, target, t), t)
    loss = nn.functional.mse_loss(velocity.float(), target - noise)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % LOG_EVERY == 0:
        print(f"step {step}: loss {loss.item():.4f}")
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
