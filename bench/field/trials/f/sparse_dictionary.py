"""Train a sparse autoencoder on a language model's cached activations."""

import time

import torch
import torch.nn.functional as F
from torch import nn

WIDTH, FEATURES, BATCH, BATCHES, HELD_OUT, WARMUP, EPOCHS = 5120, 16384, 16384, 16, 2, 3, 3


def loss_of(activations: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cuda", dtype=torch.bfloat16):
        features = F.relu(encoder(activations), inplace=True)
        rebuilt = decoder(features)
    return F.mse_loss(rebuilt, activations) + 0.05 * features.mean()


def train_step(activations: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss_of(activations).backward()
    optimizer.step()


@torch.no_grad()
def validate() -> float:
    return torch.stack([loss_of(activations) for activations in cache[BATCHES:]]).mean().item()


torch.manual_seed(0)
with torch.device("cuda"):
    encoder, decoder = nn.Linear(WIDTH, FEATURES), nn.Linear(FEATURES, WIDTH)
    cache = torch.randn(BATCHES + HELD_OUT, BATCH, WIDTH, dtype=torch.bfloat16)
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=1e-4, fused=True)
for index in range(WARMUP):
    train_step(cache[index])
print(f"validation loss at the start {validate():.4f}")
start = time.perf_counter()
for epoch in range(EPOCHS):
    for index in torch.randperm(BATCHES).tolist():
        train_step(cache[index])
    print(f"epoch {epoch} validation loss {validate():.4f}")
elapsed = time.perf_counter() - start
print(f"RESULT {EPOCHS * BATCHES} {elapsed / (EPOCHS * BATCHES) * 1e3:.4f}")
