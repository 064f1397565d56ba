"""Train a surrogate that maps the loads on a power grid to its bus voltages, validating after each epoch."""

import time

import torch
from torch import nn

BATCH, BUSES, WIDTH, TRAIN, HELD_OUT, ACCUMULATE, WARMUP, EPOCHS = 16384, 2048, 8192, 8, 2, 2, 2, 4

torch.manual_seed(0)
with torch.device("cuda"):
    model = nn.Sequential(
        nn.Linear(BUSES, WIDTH),
        nn.ReLU(inplace=True),
        nn.Linear(WIDTH, WIDTH),
        nn.ReLU(inplace=True),
        nn.Linear(WIDTH, WIDTH),
        nn.ReLU(inplace=True),
        nn.Linear(WIDTH, BUSES),
    )
    loads = torch.randn(TRAIN + HELD_OUT, BATCH, BUSES, dtype=torch.bfloat16)
    voltages = torch.tanh(loads + 0.5 * loads.roll(1, -1))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)


def error(index: int) -> torch.Tensor:
    with torch.autocast("cuda", dtype=torch.bfloat16):
        predicted = model(loads[index])
    return nn.functional.mse_loss(predicted, voltages[index])


def update(indices: list[int]) -> None:
    for index in indices:
        (error(index) / len(indices)).backward()
    optimizer.step()
    optimizer.zero_grad()


@torch.no_grad()
def validate() -> float:
    return torch.stack([error(index) for index in range(TRAIN, TRAIN + HELD_OUT)]).float().mean().item()


for _ in range(WARMUP):
    update(list(range(ACCUMULATE)))
validate()
torch.cuda.synchronize()
start = time.perf_counter()
steps = 0
for epoch in range(EPOCHS):
    for group in torch.randperm(TRAIN).view(-1, ACCUMULATE).tolist():
        update(group)
        steps += 1
    print(f"epoch {epoch}: validation error {validate():.4f}")
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"RESULT {steps} {elapsed / steps * 1e3:.4f}")
