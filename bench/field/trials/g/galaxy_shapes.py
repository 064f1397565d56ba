"""Train an MLP-Mixer to predict the shape classes of galaxies."""

import sys
import time

import timm
import torch
import torch.nn.functional as F

FIXED = "fixed" in sys.argv[1:]
BATCH, CLASSES, WARMUP, STEPS = 48, 16, 3, 12
if FIXED:
    torch.set_float32_matmul_precision("high")


def train_step() -> None:
    cutouts = torch.randn(BATCH, 3, 224, 224, device="cuda")
    shapes = torch.randint(0, CLASSES, (BATCH,), device="cuda")
    loss = F.cross_entropy(model(cutouts), shapes, label_smoothing=0.1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


torch.manual_seed(0)
with torch.device("cuda"):
    model = timm.create_model("mixer_b16_224", pretrained=False, num_classes=CLASSES)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
for _ in range(WARMUP):
    train_step()
torch.cuda.synchronize()
start = time.perf_counter()
for _ in range(STEPS):
    train_step()
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
