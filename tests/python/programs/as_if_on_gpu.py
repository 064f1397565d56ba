"""Runs a case of workloads/nans.py on the CPU, with every tensor marked as the stand-in GPU's.

Usage: as_if_on_gpu.py STAND_IN_FOLDER CASE
"""

import ctypes
import sys
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

folder = Path(sys.argv.pop(1))
gpu = ctypes.CDLL(folder / "libsanitizer-public.so", ctypes.RTLD_GLOBAL)
ctypes.CDLL(folder / "libtorch_cuda.so")
ctypes.CDLL("libcuda.so.1").cuInit(0)
gpu.cudaAdopt(ctypes.c_size_t(4096), ctypes.c_size_t(1 << 47))
DEVICE_AT, CPU, CUDA = 40, b"\x00\xff", b"\x01\x00"
NAMES = {}


def move(values, device):
    for tensor in tree_leaves(values):
        if isinstance(tensor, torch.Tensor):
            ctypes.memmove(tensor.untyped_storage()._cdata + DEVICE_AT, device, 2)


class OnGpu(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        move((arguments, options), CPU)
        result = operator(*arguments, **options or {})
        move((arguments, options, result), CUDA)
        name = operator.overloadpacket.__name__
        if not operator.is_view and "empty" not in name and operator.namespace == "aten":
            gpu.cudaRun(NAMES.setdefault(name, f"{name}_kernel".encode()), 1, ctypes.c_size_t(2), None)
        return result


source = Path(__file__).parents[3] / "workloads/nans.py"
text = source.read_text().replace('"cuda"', '"cpu"').replace(".cuda()", "").replace("Scaler(", 'Scaler("cpu", ')
with OnGpu():
    exec(compile(text, source, "exec"))
