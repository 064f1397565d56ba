"""Imports heavy libraries, waits for its turn on the GPU, and then runs a Python script.

Usage: in_turn.py [--shared] [--gigabytes N] [--stop] [--timeout SECONDS] [MODULE...] -- SCRIPT [ARGUMENT...]

Importing takes most of a short program's time, so many can do that side by side, and still have the GPU to themselves.
"""

import argparse
import ctypes
import faulthandler
import fcntl
import importlib
import itertools
import os
import runpy
import signal
import sys
import tempfile
import time
from pathlib import Path

LOCKS = Path(tempfile.gettempdir()) / f"gpuwhy-gpu-turns-{os.getuid()}"
# What the shared runs may ask for together, which leaves some of an 80 GB GPU spare.
GIGABYTES = 72
IMPORT_TIMEOUT_S = 240


def lock(name: str, how: int) -> int:
    """Returns a bare descriptor, which holds the lock even while the interpreter and CUDA shut down."""
    descriptor = os.open(LOCKS / name, os.O_CREAT | os.O_RDWR)
    try:
        fcntl.flock(descriptor, how)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def reserve(gigabytes: int) -> None:
    """Only one run gathers memory at a time, so that two never wait for each other's."""
    gathering = lock("gathering", fcntl.LOCK_EX)
    for index in itertools.cycle(range(GIGABYTES)):
        if gigabytes == 0:
            break
        try:
            lock(f"gigabyte-{index}", fcntl.LOCK_EX | fcntl.LOCK_NB)
            gigabytes -= 1
        except BlockingIOError:
            time.sleep(0.001)
    os.close(gathering)


def wait_for_turn(is_shared: bool, gigabytes: int) -> None:
    """No shared run starts while an exclusive one waits. So those never starve, and the shared ones go in one batch."""
    LOCKS.mkdir(exist_ok=True)
    if is_shared:
        reserve(gigabytes)
        unwanted = lock("wanted", fcntl.LOCK_EX)
        lock("gpu", fcntl.LOCK_SH)
        os.close(unwanted)
    else:
        lock("wanted", fcntl.LOCK_SH)
        lock("gpu", fcntl.LOCK_EX)


def has_cuda_context() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    flags, is_active = ctypes.c_uint(), ctypes.c_int()
    return driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(is_active)) == 0 and bool(is_active)


def import_without_cuda(modules: list[str]) -> None:
    # Libraries ask PyTorch whether there is a GPU, which would otherwise start the driver.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    for module in modules:
        importlib.import_module(module)
    del os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"]
    if has_cuda_context():
        sys.exit(f"in_turn.py: importing {modules} started CUDA out of turn")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", action="store_true", help="other shared runs may use the GPU meanwhile")
    parser.add_argument("--gigabytes", type=int, choices=range(GIGABYTES + 1), default=2, metavar="N")
    parser.add_argument("--stop", action="store_true", help="after the imports, stop the process group until SIGCONT")
    parser.add_argument("--timeout", type=int, default=120, help="SIGALRM ends the script this long into its turn")
    parser.add_argument("modules", nargs="*")
    if "--" not in sys.argv[:-1]:
        parser.error("name a script after --")
    divide = sys.argv.index("--")
    args = parser.parse_args(sys.argv[1:divide])
    sys.argv = sys.argv[divide + 1 :]
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)

    faulthandler.register(signal.SIGALRM, chain=True)
    signal.alarm(IMPORT_TIMEOUT_S)
    import_without_cuda(args.modules)
    signal.alarm(0)
    if args.stop:
        os.killpg(0, signal.SIGSTOP)
    wait_for_turn(args.shared, args.gigabytes)
    signal.alarm(args.timeout)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
