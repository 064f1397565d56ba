"""Assign image descriptors to the nearest word of a codebook."""

import cupy as cp
import numpy as np

DESCRIPTORS, WORDS, WIDTH, PREVIEW = 1_500_000, 1024, 128, 2000


def distances(points: cp.ndarray, codebook: cp.ndarray) -> cp.ndarray:
    offsets = points[:, None, :] - codebook[None, :, :]
    offsets *= offsets
    return offsets.sum(axis=2)


descriptors = cp.random.standard_normal((DESCRIPTORS, WIDTH), dtype=cp.float32)
codebook = descriptors[:WORDS].copy()

preview = cp.asnumpy(distances(descriptors[-PREVIEW:], codebook))
print(f"quantisation error on a sample: {preview.min(axis=1).mean():.2f}")

words = cp.asnumpy(distances(descriptors, codebook)).argmin(axis=1)
print(f"{np.unique(words).size} of {WORDS} words are in use")
