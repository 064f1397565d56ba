"""Double the resolution of a film's frames with a residual network."""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "fixed" in sys.argv[1:]
BATCH, HEIGHT, WIDTH, CHANNELS, BLOCKS, WARMUP, STEPS = 4, 540, 960, 64, 16, 3, 24


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, bias=False)
        self.second = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = F.relu(self.first(x), inplace=True)
        return torch.add(x, self.second(y), alpha=0.1)


@torch.inference_mode()
def upscale() -> torch.Tensor:
    frames = torch.rand(BATCH, 3, HEIGHT, WIDTH, device="cuda", dtype=torch.float16)
    if FIXED:
        frames = frames.contiguous(memory_format=torch.channels_last)
    return model(frames).clamp_(0, 1).mul_(255).to(torch.uint8)


torch.manual_seed(0)
with torch.device("cuda"):
    model = nn.Sequential(
        nn.Conv2d(3, CHANNELS, 3, padding=1),
        *(Residual() for _ in range(BLOCKS)),
        nn.Conv2d(CHANNELS, 12, 3, padding=1),
        nn.PixelShuffle(2),
    )
model = model.half().eval()
if FIXED:
    model = model.to(memory_format=torch.channels_last)
for _ in range(WARMUP):
    upscale()
torch.cuda.synchronize()
start = time.perf_counter()
for _ in range(STEPS):
    upscale()
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
