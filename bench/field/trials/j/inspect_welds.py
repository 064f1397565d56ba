"""Flag porous welds in a shift's radiographs with a small ResNet."""

import sys
import time

import timm
import torch

FIXED = "fixed" in sys.argv[1:]
BATCH, BATCHES, SIDE, WARMUP, STEPS = 128, 3, 384, 3, 24


def load_shift() -> list[torch.Tensor]:
    plate = torch.rand(1, SIDE, SIDE, 3)
    return [plate * (0.5 + torch.rand(BATCH, 1, 1, 1)) for _ in range(BATCHES)]


@torch.inference_mode()
def porosity(radiographs: torch.Tensor) -> torch.Tensor:
    images = radiographs.to("cuda", non_blocking=True)
    logits = model(images.permute(0, 3, 1, 2).half())
    return logits.float().softmax(1)[:, 1]


torch.manual_seed(0)
model = timm.create_model("resnet18", pretrained=False, num_classes=2)
model = model.to("cuda", torch.float16, memory_format=torch.channels_last).eval()
shift = load_shift()
if FIXED:
    shift = [batch.pin_memory() for batch in shift]
scores = []
for step in range(WARMUP + STEPS):
    if step == WARMUP:
        torch.cuda.synchronize()
        start = time.perf_counter()
    scores.append(porosity(shift[step % BATCHES]))
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"{(torch.cat(scores) > 0.5).sum().item()} welds flagged")
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
