"""A Triton kernel in a CUDA graph whose grid is one block too large. With the argument `fixed`, it has no error."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def fill(data: tl.tensor, block: tl.constexpr) -> None:
    tl.store(data + tl.program_id(0) * block + tl.arange(0, block), 1.0)  # BUG graph_overrun


def step(blocks: int) -> torch.Tensor:
    first, second = torch.zeros(1024, device="cuda"), torch.zeros(1024, device="cuda")
    fill[(blocks,)](first, 256)
    return (first + second).sum()


step(4)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    total = step(4 if "fixed" in sys.argv else 5)
graph.replay()
print(total.item())
