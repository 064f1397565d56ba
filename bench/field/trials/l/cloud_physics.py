"""Train an emulator of a climate model's cloud scheme on columns of the atmosphere."""

import sys
import time

import lightning as L
import torch
import torch.nn.functional as F
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import nn
from torch.utils.data import DataLoader

FIXED = "fixed" in sys.argv[1:]
COLUMNS, INPUTS, OUTPUTS, WIDTH, DEPTH = 8192, 128, 128, 2048, 6
BATCHES, EPOCHS, WARMUP = 12, 3, 3
device = torch.device("cuda")

torch.set_float32_matmul_precision("high" if FIXED else "highest")


class Emulator(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(INPUTS, WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU()) for _ in range(DEPTH)
        )
        self.head = nn.Linear(WIDTH, OUTPUTS)

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        hidden = self.embed(state)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.head(hidden)

    def training_step(self, batch: list[torch.Tensor], index: int) -> torch.Tensor:
        state, tendency = batch
        return F.huber_loss(self(state), tendency)

    def validation_step(self, batch: list[torch.Tensor], index: int) -> None:
        state, tendency = batch
        self.log("error", F.l1_loss(self(state), tendency), batch_size=len(state))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-4, fused=True)


class Stopwatch(L.Callback):
    def on_train_batch_start(self, trainer: L.Trainer, *_: object) -> None:
        if trainer.global_step == WARMUP:
            torch.cuda.synchronize()
            self.start = time.perf_counter()

    def on_train_end(self, trainer: L.Trainer, *_: object) -> None:
        torch.cuda.synchronize()
        self.elapsed = time.perf_counter() - self.start


def columns(batches: int) -> DataLoader:
    states = torch.randn(batches, COLUMNS, INPUTS, device=device)
    return DataLoader([(state, state.roll(1, 1).tanh()) for state in states], batch_size=None)


torch.manual_seed(0)
with device:
    model = Emulator()
stopwatch = Stopwatch()
trainer = L.Trainer(
    accelerator=device.type,
    devices=1,
    max_epochs=EPOCHS,
    callbacks=[stopwatch],
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
    num_sanity_val_steps=1,
    plugins=[LightningEnvironment()],
)
trainer.fit(model, columns(BATCHES), columns(1))
steps = trainer.global_step - WARMUP
print(f"validation error {trainer.callback_metrics['error']:.4f}")
print(f"RESULT {steps} {stopwatch.elapsed / steps * 1e3:.4f}")
