"""Learn to tell individual whales apart from photographs of their flukes, with a triplet loss."""

import random
import sys
import time

import numpy as np
import timm
import torch
import torch.nn.functional as F

FIXED = "fixed" in sys.argv[1:]
WHALES, PHOTOS, PER_BATCH, SIDE, WARMUP, STEPS = 256, 8, 64, 96, 3, 22
device = torch.device("cuda")


def make_triplets(names: list[int]) -> np.ndarray:
    triplets = []
    for anchor, name in enumerate(names):
        for positive, other in enumerate(names):
            if other == name and positive != anchor:
                strangers = [index for index, each in enumerate(names) if each != name]
                triplets.append((anchor, positive, random.choice(strangers)))
    return np.array(triplets)


def make_triplets_fixed(names: list[int]) -> np.ndarray:
    anchor, positive = np.nonzero(np.equal.outer(names, names) & ~np.eye(len(names), dtype=bool))
    # A whale's photographs are adjacent, so any offset past them is a stranger.
    negative = (anchor // PHOTOS * PHOTOS + rng.integers(PHOTOS, len(names), len(anchor))) % len(names)
    return np.stack([anchor, positive, negative], 1)


random.seed(0)
torch.manual_seed(0)
rng = np.random.default_rng(0)
with device:
    model = timm.create_model("resnet18", num_classes=128).to(memory_format=torch.channels_last)
    album = torch.randn(WHALES, PHOTOS, SIDE, SIDE, 3, dtype=torch.bfloat16)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
sample = make_triplets_fixed if FIXED else make_triplets

for step in range(WARMUP + STEPS):
    if step == WARMUP:
        torch.cuda.synchronize()
        start = time.perf_counter()
    chosen = random.sample(range(WHALES), PER_BATCH)
    triplets = sample([whale for whale in chosen for _ in range(PHOTOS)])
    anchor, positive, negative = torch.from_numpy(triplets).to(device).unbind(1)
    photos = album[torch.tensor(chosen, device=device)].flatten(0, 1).permute(0, 3, 1, 2)
    with torch.autocast(device.type, torch.bfloat16):
        points = F.normalize(model(photos).float())
    loss = F.triplet_margin_loss(points[anchor], points[positive], points[negative], margin=0.2)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        print(f"step {step}: loss {loss.item():.4f}")
torch.cuda.synchronize()
print(f"RESULT {STEPS} {(time.perf_counter() - start) / STEPS * 1e3:.4f}")
