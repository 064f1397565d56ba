"""Counts kernels through CUPTI's `_v2` interface, as PyTorch's monitor does: 20 cosines and a graph of 5 tangents.

10 sines come before, and 30 after. Usage: own_subscriber.py LIBCUPTI sharing|sole|first, the last before CUDA starts.
"""

import ctypes
import importlib
import sys
from ctypes import POINTER, byref, c_size_t, c_void_p

KERNEL = 10
# Loaded first, so that PyTorch takes it for its own.
cupti = ctypes.CDLL(sys.argv[1])
torch = importlib.import_module("torch")
subscriber, buffers, kernels = c_void_p(), [], []


def call(name, *arguments):
    code = getattr(cupti, name)(*arguments)
    assert code == 0, f"{name} failed with {code}"


@ctypes.CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t), c_void_p)
def lend(buffer, size, most_records, _):
    buffers.append(ctypes.create_string_buffer(1 << 20))
    buffer[0], size[0], most_records[0] = ctypes.addressof(buffers[-1]), 1 << 20, 0


@ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_size_t, c_void_p)
def take(buffer, _size, valid, _):
    record = POINTER(ctypes.c_uint32)()
    while cupti.cuptiActivityGetNextRecord_v2(subscriber, c_void_p(buffer), c_size_t(valid), byref(record)) == 0:
        kernels.append(record[0] == KERNEL)


ignore = ctypes.CFUNCTYPE(None, c_void_p, ctypes.c_int, ctypes.c_int, c_void_p)(lambda *_: None)


def subscribe():
    parameters = (c_size_t * 5)(40, 0, 0, 0, sys.argv[2] != "sole")
    call("cuptiSubscribe_v2", byref(subscriber), ignore, None, parameters)
    call("cuptiActivityRegisterCallbacks_v2", subscriber, lend, take)


def repeat(work, times):
    for _ in range(times):
        work()


if sys.argv[2] == "first":
    subscribe()
values, graph = torch.ones(1024, device="cuda"), torch.cuda.CUDAGraph()
values.tanh_()
repeat(values.sin_, 10)
# After a graph that gpuwhy has traced, CUPTI would refuse this.
if sys.argv[2] != "first":
    subscribe()
with torch.cuda.graph(graph):
    repeat(values.tanh_, 5)
graph.replay()
call("cuptiActivityEnable_v2", subscriber, KERNEL, None)
repeat(values.cos_, 20)
graph.replay()
torch.cuda.synchronize()
call("cuptiActivityFlushAll", 0)
call("cuptiActivityDisable_v2", subscriber, KERNEL, None)
call("cuptiUnsubscribe", subscriber)
repeat(values.sin_, 30)
graph.replay()
print(sum(kernels), "kernels", values[0].item())
