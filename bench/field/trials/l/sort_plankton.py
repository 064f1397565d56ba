"""Train a vision transformer to name the plankton in an imaging flow cytometer's pictures."""

import time

import timm
import torch
import torch.nn.functional as F

BATCH, SIDE, TAXA, DEPTH, WARMUP, STEPS, VALIDATE_EVERY = 128, 224, 96, 6, 2, 30, 10
device = torch.device("cuda")

torch.manual_seed(0)
with device:
    model = timm.create_model("vit_large_patch16_224", img_size=SIDE, depth=DEPTH, in_chans=1, num_classes=TAXA)
    pictures = torch.randn(5, BATCH, 1, SIDE, SIDE, dtype=torch.bfloat16)
    taxa = torch.randint(TAXA, (5, BATCH))
model = model.bfloat16()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, weight_decay=0.05, fused=True)


def train(batch: int) -> None:
    loss = F.cross_entropy(model(pictures[batch]).float(), taxa[batch], label_smoothing=0.1)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


@torch.no_grad()
def validate() -> float:
    model.eval()
    hits = model(pictures[-1]).argmax(1) == taxa[-1]
    model.train()
    return hits.float().mean().item()


for step in range(WARMUP):
    train(step)
print(f"accuracy at the start: {validate():.1%}")
start = time.perf_counter()
for step in range(1, STEPS + 1):
    train(step % 4)
    if step % VALIDATE_EVERY == 0:
        print(f"step {step}: accuracy {validate():.1%}")
torch.cuda.synchronize()
print(f"RESULT {STEPS} {(time.perf_counter() - start) / STEPS * 1e3:.4f}")
