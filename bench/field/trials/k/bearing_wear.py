"""Train a Lightning model that grades the wear of bearings from the envelopes of their vibration."""

import sys
import time

import lightning as L
import numpy as np
import torch
from scipy import signal
from torch import nn
from torch.utils.data import DataLoader, Dataset

FIXED = "fixed" in sys.argv[1:]
BATCH, RECORDS, SAMPLES, PATCH, WIDTH, GRADES, WARMUP, STEPS = 32, 640, 16384, 128, 512, 8, 4, 28


class Vibrations(Dataset):
    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        self.records = rng.random((RECORDS, SAMPLES), np.float32) - 0.5
        self.grades = rng.integers(GRADES, size=RECORDS)
        self.band = signal.butter(6, (2000, 8000), "bandpass", fs=25600, output="sos")

    def __len__(self) -> int:
        return RECORDS

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        record = np.roll(self.records[index], np.random.randint(SAMPLES))
        envelope = np.abs(signal.hilbert(signal.sosfiltfilt(self.band, record)))
        envelope = (envelope - envelope.mean()) / envelope.std()
        return envelope.astype(np.float32).reshape(-1, PATCH), int(self.grades[index])


class Grader(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(PATCH, WIDTH)
        self.position = nn.Parameter(0.02 * torch.randn(SAMPLES // PATCH, WIDTH))
        self.body = nn.Sequential(nn.GELU(), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
        self.head = nn.Linear(WIDTH, GRADES)

    def training_step(self, batch: list[torch.Tensor], index: int) -> torch.Tensor:
        envelopes, grades = batch
        features = self.body(self.embed(envelopes) + self.position).mean(1)
        return nn.functional.cross_entropy(self.head(features), grades)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=3e-4, fused=True)


class Stopwatch(L.Callback):
    def on_train_batch_end(self, trainer: L.Trainer, *_: object) -> None:
        if trainer.global_step == WARMUP:
            torch.cuda.synchronize()
            self.start = time.perf_counter()
        elif trainer.global_step == WARMUP + STEPS:
            torch.cuda.synchronize()
            self.elapsed = time.perf_counter() - self.start


L.seed_everything(0, workers=True)
workers = {"num_workers": 6, "persistent_workers": True} if FIXED else {}
loader = DataLoader(Vibrations(), batch_size=BATCH, shuffle=True, pin_memory=True, **workers)
stopwatch = Stopwatch()
trainer = L.Trainer(
    accelerator="cuda",
    devices=1,
    precision="bf16-mixed",
    max_steps=WARMUP + STEPS,
    callbacks=[stopwatch],
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(Grader(), loader)
print(f"RESULT {STEPS} {stopwatch.elapsed / STEPS * 1e3:.4f}")
