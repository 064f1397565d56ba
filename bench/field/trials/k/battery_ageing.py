"""Learn the capacity curve of a battery cell over its life from its first charge cycles."""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import nn

FIXED = "fixed" in sys.argv[1:]
BATCH, FEATURES, WIDTH, POINTS, BATCHES, EPOCHS = 32768, 512, 3072, 128, 10, 6

torch.manual_seed(0)
with torch.device("cuda"):
    hidden = [layer for _ in range(3) for layer in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]
    model = nn.Sequential(nn.Linear(FEATURES, WIDTH), nn.ReLU(), *hidden, nn.Linear(WIDTH, POINTS))
    cycles = torch.randn(BATCHES + 2, BATCH, FEATURES, dtype=torch.bfloat16)
    curves = torch.sigmoid(cycles[..., :POINTS].float())
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4, fused=True)
writer = ThreadPoolExecutor(1)
staging = {k: torch.empty(v.shape, pin_memory=True) for k, v in model.state_dict().items()} if FIXED else {}


def error(index: int) -> torch.Tensor:
    with torch.autocast("cuda", dtype=torch.bfloat16):
        return nn.functional.mse_loss(model(cycles[index]).float(), curves[index])


def train(batches: list[int]) -> None:
    for index in batches:
        error(index).backward()
        optimizer.step()
        optimizer.zero_grad()


@torch.no_grad()
def validate() -> float:
    return ((error(BATCHES) + error(BATCHES + 1)) / 2).item()


def keep(path: Path, score: float) -> None:
    torch.save({"model": model.state_dict(), "score": score}, path)


def keep_fixed(path: Path, score: float) -> None:
    writer.submit(lambda: None).result()  # The last write must be done with the staging buffers.
    for name, value in model.state_dict().items():
        staging[name].copy_(value, non_blocking=True)
    torch.cuda.synchronize()
    writer.submit(torch.save, {"model": staging, "score": score}, path)


with tempfile.TemporaryDirectory() as folder:
    train([0, 1, 2])
    validate()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for epoch in range(EPOCHS):
        train(torch.randperm(BATCHES).tolist())
        score = validate()
        print(f"epoch {epoch}: validation error {score:.5f}")
        (keep_fixed if FIXED else keep)(Path(folder) / f"epoch{epoch}.pt", score)
    writer.shutdown()
    torch.cuda.synchronize()
    elapsed = time.perf_counter() - start
print(f"RESULT {EPOCHS * BATCHES} {elapsed / (EPOCHS * BATCHES) * 1e3:.4f}")
