"""One step of each named job of workloads/field, in its fixed form where it has one.

Usage: healthy_jobs.py [--at-once] [JOB...]

Each step waits for its job's set-up, unless --at-once is given. `threads` as it is written does not, and races with it.
"""

import functools
import gc
import sys
import time
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "workloads/field"))
import jobs

FORMS = {
    "jacobi": "fuse",
    "moe": "none",
    "grad_norms": "no_sync",
    "generate": "none",
    "optimizer": "fused",
    "threads": "none",
    "pauses": "freeze",
    "vit_fp32": "bf16",
    "recompile": "none",
    "jax_mlp": "jit",
    "attention": "sdpa",
    "loader": "none",
    "resnet_nchw": "none",
    "varlen": "buckets",
    "lightning": "none",
}

for name in [word for word in sys.argv[1:] if word != "--at-once"] or FORMS:
    if name == "lightning":
        # Its step is a whole fit, of 150 batches.
        import lightning

        lightning.Trainer = functools.partial(lightning.Trainer, limit_train_batches=2, limit_val_batches=1)
    started, job = time.perf_counter(), getattr(jobs, name)(FORMS[name])
    if "--at-once" not in sys.argv:
        job.wait()
    job.step()
    job.wait()
    print(f"{name} {time.perf_counter() - started:.1f} s", flush=True)
    del job
    gc.collect()
    torch.cuda.empty_cache()
