"""Fine-tune an MLP-Mixer to grade sawn boards from photographs, with mixup."""

import sys
import time

import timm
import torch
from torch.nn import functional

FIXED = "fixed" in sys.argv[1:]
BOARDS, BATCH, GRADES, WARMUP, STEPS = 480, 48, 8, 2, 14


def train_step(images: torch.Tensor, grades: torch.Tensor) -> torch.Tensor:
    share = 0.5 + 0.5 * torch.rand((), device="cuda")
    logits = model(torch.lerp(images.flip(0), images, share))
    loss = functional.cross_entropy(logits, torch.lerp(grades.flip(0), grades, share))
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss.detach()


if FIXED:
    torch.set_float32_matmul_precision("high")
torch.manual_seed(0)
with torch.device("cuda"):
    model = timm.create_model("mixer_b16_224", pretrained=False, num_classes=GRADES)
    photos = torch.randn(BOARDS, 3, 224, 224)
    labels = functional.one_hot(torch.randint(GRADES, (BOARDS,)), GRADES).float()
model.cuda().train()
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, weight_decay=0.05, fused=True)
losses = []
for step in range(WARMUP + STEPS):
    if step == WARMUP:
        torch.cuda.synchronize()
        start = time.perf_counter()
    chosen = torch.randint(BOARDS, (BATCH,), device="cuda")
    losses.append(train_step(photos[chosen], labels[chosen]))
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"mean loss {torch.stack(losses).mean().item():.4f}")
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
