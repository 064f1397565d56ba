"""A server's loop, which has one stall once its standard input has a line."""

import ctypes
import gc
import queue
import select
import sys

from stand_in import cuda

grid, handle = (ctypes.c_uint * 3)(8, 1, 1), ctypes.c_uint64 * 2
embed, layer = (handle(cuda.strdup(name), 1_000_000) for name in (b"embed", b"layer"))
gc.disable()
sessions = [[number] for number in range(2_000_000)]


def step():
    for kernel in [embed, layer, layer, layer, layer]:
        cuda.cuLaunchKernelEx(grid, kernel, None, None)
    cuda.cuStreamSynchronize(None)


while not select.select([sys.stdin], [], [], 0)[0]:
    step()
try:
    queue.Queue().get(timeout=2)
except queue.Empty:
    step()
for _ in range(15):
    gc.collect()  # collection
for _ in range(200):
    step()
