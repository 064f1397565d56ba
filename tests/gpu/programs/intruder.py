"""Once it has read a line, keeps the GPU busy until its input is closed."""

import select
import sys

import torch

sys.stdin.readline()
matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
while not select.select([sys.stdin], [], [], 0)[0]:
    for _ in range(20):
        matrix @ matrix
    torch.cuda.synchronize()
