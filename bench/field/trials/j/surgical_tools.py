"""Validate a network that outlines instruments and organs in laparoscopy frames, and report its mean IoU."""

import sys
import time

import numpy as np
import torch
from torch import nn

FIXED = "fixed" in sys.argv[1:]
BATCH, BATCHES, HEIGHT, WIDTH, CLASSES, UNLABELLED, WARMUP, STEPS = 8, 4, 720, 1280, 12, 12, 2, 16


def stage(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, 2, 1), nn.ReLU(True), nn.Conv2d(outputs, outputs, 3, 1, 1), nn.ReLU(True)
    )


def confusion(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    labelled = truth != UNLABELLED
    pairs = CLASSES * truth[labelled].astype(np.int64) + predicted[labelled]
    return np.bincount(pairs, minlength=CLASSES**2).reshape(CLASSES, CLASSES)


def confusion_fixed(truth: torch.Tensor, predicted: torch.Tensor) -> np.ndarray:
    counts = torch.bincount((CLASSES * truth + predicted).flatten(), minlength=CLASSES**2)
    return counts[: CLASSES**2].view(CLASSES, CLASSES).cpu().numpy()


torch.manual_seed(0)
with torch.device("cuda"):
    model = nn.Sequential(
        stage(3, 32), stage(32, 128), stage(128, 256), nn.Conv2d(256, CLASSES * 64, 1), nn.PixelShuffle(8)
    )
    frames = torch.rand(BATCHES, BATCH, HEIGHT, WIDTH, 3, dtype=torch.float16).permute(0, 1, 4, 2, 3)
    masks = torch.randint(CLASSES + 1, (BATCHES, BATCH, HEIGHT, WIDTH), dtype=torch.uint8)
model = model.to(dtype=torch.float16, memory_format=torch.channels_last).eval()
total = np.zeros((CLASSES, CLASSES), np.int64)
with torch.inference_mode():
    for step in range(WARMUP + STEPS):
        if step == WARMUP:
            torch.cuda.synchronize()
            start = time.perf_counter()
        predicted = model(frames[step % BATCHES]).argmax(1).byte()
        truth = masks[step % BATCHES]
        if FIXED:
            total += confusion_fixed(truth, predicted)
        else:
            total += confusion(truth.cpu().numpy(), predicted.cpu().numpy())
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
overlap = total.diagonal()
print(f"mean IoU {np.mean(overlap / (total.sum(0) + total.sum(1) - overlap)):.4f}")
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
