"""Measure how often a short projected-gradient attack changes a classifier's answer."""

import gc
import sys
import time

import torch
import torch.nn.functional as F
import torchvision

FIXED = "fixed" in sys.argv[1:]
BATCH, SIDE, ITERATIONS, RADIUS, WARMUP, BATCHES = 32, 224, 3, 8 / 255, 2, 10


def attack(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    delta = torch.zeros_like(images)
    for _ in range(ITERATIONS):
        delta.requires_grad_()
        (gradient,) = torch.autograd.grad(F.cross_entropy(model(images + delta), labels), delta)
        delta = (delta.detach() + RADIUS / 2 * gradient.sign()).clamp(-RADIUS, RADIUS)
    return (images + delta).clamp(0, 1)


def tidy() -> None:
    if not FIXED:
        gc.collect()


def survivors() -> torch.Tensor:
    images = torch.rand(BATCH, SIDE, SIDE, 3, device="cuda", dtype=torch.bfloat16).permute(0, 3, 1, 2)
    labels = torch.randint(0, 1000, (BATCH,), device="cuda")
    return (model(attack(images, labels)).argmax(1) == labels).sum()


torch.manual_seed(0)
with torch.device("cuda"):
    model = torchvision.models.vgg11()
model = model.to(torch.bfloat16, memory_format=torch.channels_last).eval().requires_grad_(False)
for _ in range(WARMUP):
    survivors().item()
robust = 0
start = time.perf_counter()
for _ in range(BATCHES):
    robust += survivors().item()
    tidy()
elapsed = time.perf_counter() - start
print(f"robust accuracy {robust / (BATCH * BATCHES):.3f}")
print(f"RESULT {BATCHES} {elapsed / BATCHES * 1e3:.4f}")
