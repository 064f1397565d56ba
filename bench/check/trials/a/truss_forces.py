"""Works out the force on every joint of a deformed lattice truss."""

import sys

import cupy as cp
import numpy as np

FIXED = "fixed" in sys.argv[1:]
SIDE = 40

SOURCE = r"""
__device__ void add_force(float* force, int joint, float fx, float fy) {
#if FIXED
    atomicAdd(&force[2 * joint], fx);
    atomicAdd(&force[2 * joint + 1], fy);
#else
    force[2 * joint] += fx;
    force[2 * joint + 1] += fy;
#endif
}

extern "C" __global__ void bar_forces(const float* xy, const int* bars, const float* rest, float* force,
                                      int n, float stiffness) {
    int bar = blockIdx.x * blockDim.x + threadIdx.x;
    if (bar >= n) return;
    int a = bars[2 * bar], b = bars[2 * bar + 1];
    float dx = xy[2 * b] - xy[2 * a], dy = xy[2 * b + 1] - xy[2 * a + 1];
    float length = sqrtf(dx * dx + dy * dy);
    float pull = stiffness * (length - rest[bar]) / length;
    add_force(force, a, pull * dx, pull * dy);
    add_force(force, b, -pull * dx, -pull * dy);
}
"""


def lattice(side: int) -> tuple[np.ndarray, np.ndarray]:
    ids = np.arange(side * side).reshape(side, side)
    joints = np.stack([ids.ravel() % side, ids.ravel() // side], axis=1).astype(np.float32)
    ends = [(ids[:, :-1], ids[:, 1:]), (ids[:-1], ids[1:]), (ids[:-1, :-1], ids[1:, 1:])]
    bars = np.concatenate([np.stack([a.ravel(), b.ravel()], axis=1) for a, b in ends])
    return joints, bars.astype(np.int32)


def main() -> None:
    joints, bars = lattice(SIDE)
    rest = np.linalg.norm(joints[bars[:, 1]] - joints[bars[:, 0]], axis=1).astype(np.float32)
    moved = (joints + np.random.default_rng(2).normal(0, 0.03, joints.shape)).astype(np.float32)

    bar_forces = cp.RawKernel(SOURCE, "bar_forces", options=(f"-DFIXED={int(FIXED)}", "-lineinfo"))
    xy, members, lengths = cp.asarray(moved), cp.asarray(bars), cp.asarray(rest)
    force = cp.zeros(joints.shape, dtype=cp.float32)
    blocks = (len(bars) + 127) // 128
    bar_forces((blocks,), (128,), (xy, members, lengths, force, np.int32(len(bars)), np.float32(200)))

    result = force.get()
    print(f"largest force {np.linalg.norm(result, axis=1).max():.3f}, net {np.abs(result.sum(axis=0)).max():.3f}")


if __name__ == "__main__":
    main()
