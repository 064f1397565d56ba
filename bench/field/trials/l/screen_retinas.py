"""Grade the fundus photographs of several clinics for retinopathy, and count the referrals."""

import sys
import time

import torch
import torchvision

FIXED = "fixed" in sys.argv[1:]
BATCH, SIDE, CLINICS, BATCHES = 16, 1024, 4, 10
device = torch.device("cuda")


def load_batch() -> torch.Tensor:
    photos = torch.empty(BATCH, SIDE, SIDE, 3, pin_memory=FIXED)
    return photos.copy_(torch.rand(SIDE, SIDE, 3))


@torch.inference_mode()
def grade(photos: torch.Tensor) -> list[int]:
    pixels = photos.to(device)
    logits = model(pixels.permute(0, 3, 1, 2).half())
    return logits.argmax(1).tolist()


torch.manual_seed(0)
with device:
    model = torchvision.models.resnet18(num_classes=5)
model = model.half().eval().to(memory_format=torch.channels_last)
cache = [load_batch() for _ in range(2)]

for photos in cache:
    grade(photos)
start = time.perf_counter()
for clinic in range(CLINICS):
    grades = []
    for index in range(BATCHES):
        grades += grade(cache[index % len(cache)])
    print(f"clinic {clinic}: refer {sum(each >= 2 for each in grades)} of {len(grades)}")
steps = CLINICS * BATCHES
print(f"RESULT {steps} {(time.perf_counter() - start) / steps * 1e3:.4f}")
