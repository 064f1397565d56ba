"""PyTorch's own uses of pinned memory. With the argument `early`, it also reads a download without waiting."""

import sys

import torch
from torch.utils.data import DataLoader

for batch in DataLoader(torch.randn(64, 4096), batch_size=8, pin_memory=True, num_workers=1):
    doubled = (batch.cuda(non_blocking=True) * 2).to("cpu", non_blocking=True)
    if "early" not in sys.argv:
        torch.cuda.current_stream().synchronize()
    print(doubled[0, 2000].item())  # BUG
torch.cuda.synchronize()
