"""Turn the codes of a neural audio codec back into waveforms."""

import sys
import time

import torch
from torch import nn

FIXED = "fixed" in sys.argv[1:]
CLIPS, FRAMES, CODES, WIDTH, HIDDEN, DEPTH, HOP, WARMUP, STEPS = 64, 2048, 4096, 512, 2048, 8, 320, 3, 20


def snake(x: torch.Tensor, alpha: torch.Tensor, beta: torch.Tensor) -> torch.Tensor:
    ripple = torch.sin(x * alpha).pow(2)
    x = x + ripple / (beta + 1e-4)
    return 8 * torch.tanh(x / 8)


activation = torch.compile(snake) if FIXED else snake


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)
        self.alpha, self.beta = nn.Parameter(torch.ones(HIDDEN)), nn.Parameter(torch.ones(HIDDEN))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = self.up(self.norm(x))
        hidden = activation(hidden, self.alpha, self.beta)
        return x + self.down(hidden)


@torch.no_grad()
def decode() -> torch.Tensor:
    codes = torch.randint(0, CODES, (CLIPS, FRAMES), device="cuda")
    return model(codes).flatten(1)


torch.manual_seed(0)
with torch.device("cuda"):
    model = nn.Sequential(nn.Embedding(CODES, WIDTH), *(Block() for _ in range(DEPTH)), nn.Linear(WIDTH, HOP))
model = model.bfloat16().eval()
for _ in range(WARMUP):
    decode()
torch.cuda.synchronize()
start = time.perf_counter()
for _ in range(STEPS):
    decode()
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
