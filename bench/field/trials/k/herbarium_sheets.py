"""Train a ResNet to name the plant family on scanned herbarium sheets, accumulating gradients."""

import sys
import time

import torch
from torch import nn
from torchvision.models import resnet50

FIXED = "fixed" in sys.argv[1:]
BATCH, SIDE, FAMILIES, SHARDS, ACCUMULATE, WARMUP, STEPS = 128, 224, 448, 6, 2, 2, 7

torch.manual_seed(0)
with torch.device("cuda"):
    model = resnet50(num_classes=FAMILIES).train()
    sheets = torch.randint(256, (SHARDS, BATCH, 3, SIDE, SIDE), dtype=torch.uint8)
    families = torch.randint(FAMILIES, (SHARDS, BATCH))
    running = torch.zeros(())
if FIXED:
    model = model.to(memory_format=torch.channels_last)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4, fused=True)
criterion = nn.CrossEntropyLoss(label_smoothing=0.1)


def prepare(pixels: torch.Tensor) -> torch.Tensor:
    images = pixels.to(torch.bfloat16).sub_(128).div_(64)
    return images.contiguous(memory_format=torch.channels_last) if FIXED else images


for index in range((WARMUP + STEPS) * ACCUMULATE):
    if index == WARMUP * ACCUMULATE:
        torch.cuda.synchronize()
        start = time.perf_counter()
    with torch.autocast("cuda", dtype=torch.bfloat16):
        logits = model(prepare(sheets[index % SHARDS]))
        loss = criterion(logits, families[index % SHARDS]) / ACCUMULATE
    loss.backward()
    running += loss.detach()
    if (index + 1) % ACCUMULATE == 0:
        optimizer.step()
        optimizer.zero_grad()
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"mean loss {running.item() / (WARMUP + STEPS):.4f}")
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
