"""Train a small network to mark lane lines in dashboard-camera stills."""

import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

FIXED = "fixed" in sys.argv[1:]
STILLS, SIDE, BATCH, WIDTH, WARMUP, EPOCHS, BATCHES = 24, 128, 24, 64, 3, 2, 14
cv2.setNumThreads(0)


class Stills(Dataset):
    def __init__(self, files: list[Path], length: int) -> None:
        self.files, self.length = files, length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        image = cv2.imread(str(self.files[index % len(self.files)]))
        turn = cv2.getRotationMatrix2D((128, 128), index % 11 - 5, 1.05)
        image = cv2.warpAffine(image, turn, (256, 256))
        image = cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        return torch.from_numpy(image), torch.from_numpy(image.min(axis=2) > 200)


def write_stills(folder: Path) -> list[Path]:
    rng = np.random.default_rng(0)
    files = [folder / f"{number:04}.png" for number in range(STILLS)]
    for file in files:
        image = rng.integers(60, 110, (256, 256, 3), dtype=np.uint8)
        cv2.line(image, (int(rng.integers(256)), 255), (128, 90), (255, 255, 255), 6)
        cv2.imwrite(str(file), image)
    return files


def loss_of(images: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
    images = images.to("cuda", non_blocking=True).permute(0, 3, 1, 2) / 255
    masks = masks.to("cuda", non_blocking=True).float()
    with torch.autocast("cuda", dtype=torch.bfloat16):
        return F.binary_cross_entropy_with_logits(model(images)[:, 0], masks)


def train_step(images: torch.Tensor, masks: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss_of(images, masks).backward()
    optimizer.step()


torch.manual_seed(0)
with torch.device("cuda"):
    layers: list[nn.Module] = [nn.Conv2d(3, WIDTH, 3, padding=1), nn.ReLU()]
    for _ in range(4):
        layers += [nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False), nn.BatchNorm2d(WIDTH), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Conv2d(WIDTH, 1, 1)).to(memory_format=torch.channels_last)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)

with tempfile.TemporaryDirectory() as folder:
    files = write_stills(Path(folder))
    workers = {"num_workers": 7, "persistent_workers": True} if FIXED else {}
    loader = DataLoader(Stills(files, BATCH * BATCHES), BATCH, shuffle=True, pin_memory=True, **workers)
    first = next(iter(loader))
    held_out = [tensor.flip(2) for tensor in first]
    for _ in range(WARMUP):
        train_step(*first)
    with torch.no_grad():
        model.eval()
        loss_of(*held_out).item()
    start = time.perf_counter()
    for epoch in range(EPOCHS):
        model.train()
        for images, masks in loader:
            train_step(images, masks)
        model.eval()
        with torch.no_grad():
            print(f"epoch {epoch} validation loss {loss_of(*held_out).item():.4f}")
    elapsed = time.perf_counter() - start
print(f"RESULT {EPOCHS * BATCHES} {elapsed / (EPOCHS * BATCHES) * 1e3:.4f}")
