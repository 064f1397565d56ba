"""Search blocks of raw radar samples for a bank of chirps by matched filtering."""

import sys
import time

import cupy as cp
import cupyx
import numpy as np

FIXED = "fixed" in sys.argv[1:]
PULSES, SAMPLES, CHIRPS, RING, WARMUP, BLOCKS = 8192, 4096, 5, 2, 3, 80

unpack = cp.ElementwiseKernel(
    "int32 word", "complex64 z", "z = complex<float>((float)(short)(word & 0xffff), (float)(word >> 16))", "unpack"
)
hold_peak = cp.ElementwiseKernel(
    "complex64 z", "float32 peak", "peak = fmaxf(peak, z.real() * z.real() + z.imag() * z.imag())", "hold_peak"
)

rng = np.random.default_rng(0)
ring = [cupyx.empty_pinned((PULSES, SAMPLES), np.int32) for _ in range(RING)]
for slot in ring:
    slot.reshape(8, -1)[:] = rng.integers(-2048, 2048, PULSES * SAMPLES // 4, np.int16).view(np.int32)
ticks = np.arange(SAMPLES) / SAMPLES
chirps = np.exp(1j * np.pi * np.linspace(500, 2000, CHIRPS)[:, None] * ticks**2)
filters = cp.asarray((np.fft.fft(chirps).conj() / SAMPLES**2).astype(np.complex64))
peak = cp.zeros((PULSES, SAMPLES), cp.float32)
raw = [cp.empty((PULSES, SAMPLES), cp.int32) for _ in range(2 if FIXED else 1)]
compute, transfer = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
consumed = [cp.cuda.Event(disable_timing=True) for _ in raw]


def search(words: cp.ndarray) -> None:
    spectrum = cp.fft.fft(unpack(words))
    for index in range(CHIRPS):
        hold_peak(cp.fft.ifft(spectrum * filters[index], norm="forward"), peak)


def process(block: int) -> None:
    raw[0].set(ring[block % RING], stream=compute)
    search(raw[0])


def process_fixed(block: int) -> None:
    side = block % 2
    transfer.wait_event(consumed[side])
    raw[side].set(ring[block % RING], stream=transfer)
    compute.wait_event(transfer.record())
    search(raw[side])
    consumed[side].record(compute)


cp.cuda.Device().synchronize()
with compute:
    for block in range(WARMUP + BLOCKS):
        if block == WARMUP:
            cp.cuda.Device().synchronize()
            start = time.perf_counter()
        (process_fixed if FIXED else process)(block)
cp.cuda.Device().synchronize()
elapsed = time.perf_counter() - start
print(f"strongest echo in the first pulses: {peak[:64].get().max():.1f}")
print(f"RESULT {BLOCKS} {elapsed / BLOCKS * 1e3:.4f}")
