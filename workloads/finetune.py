"""Trains a small text classifier on random tokens. The manual's walkthrough follows it. Usage: finetune.py [--tf32]"""

import sys
import time

import torch
from torch import nn

WIDTH, LENGTH, BATCH, VOCABULARY, CLASSES = 768, 128, 64, 30528, 16
WARM_UP, STEPS = 5, 30

if "--tf32" in sys.argv:
    torch.set_float32_matmul_precision("high")

layer = nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH, activation="gelu", batch_first=True)
encoder = nn.TransformerEncoder(layer, 6)
model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), encoder, nn.Linear(WIDTH, CLASSES)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

for step in range(WARM_UP + STEPS):
    if step == WARM_UP:
        started = time.perf_counter()
    tokens = torch.randint(VOCABULARY, (BATCH, LENGTH), device="cuda")
    labels = torch.randint(CLASSES, (BATCH,), device="cuda")
    loss = nn.functional.cross_entropy(model(tokens).mean(1), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    last_loss = loss.item()
print(f"loss {last_loss:.3f}, {(time.perf_counter() - started) / STEPS * 1e3:.2f} ms a step")
