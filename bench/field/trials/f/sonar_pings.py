"""Run a matched filter over each ping of a multibeam sonar, and list the beams that hold an echo."""

import sys
import time

import cupy as cp
import numpy as np

FIXED = "fixed" in sys.argv[1:]
BEAMS, SAMPLES, PULSE, THRESHOLD, WARMUP, PINGS = 1536, 16384, 512, 112.0, 2, 36


def receive() -> cp.ndarray:
    return cp.random.standard_normal((BEAMS, 2 * SAMPLES), dtype=cp.float32).view(cp.complex64)


def echo_strengths(ping: cp.ndarray) -> cp.ndarray:
    spectrum = cp.fft.fft(ping, axis=1)
    spectrum *= replica
    return cp.abs(cp.fft.ifft(spectrum, axis=1)).max(axis=1)


def detect(strengths: cp.ndarray) -> list[tuple[int, float]]:
    if FIXED:
        strengths = cp.asnumpy(strengths)
    echoes = []
    for beam in range(BEAMS):
        strength = float(strengths[beam])
        if strength > THRESHOLD:
            echoes.append((beam, strength))
    return echoes


chirp = np.exp(0.5j * np.pi * np.arange(PULSE) ** 2 / PULSE)
replica = cp.asarray(np.fft.fft(chirp, SAMPLES).conj().astype(np.complex64))
for _ in range(WARMUP):
    detect(echo_strengths(receive()))
found = 0
start = time.perf_counter()
for _ in range(PINGS):
    found += len(detect(echo_strengths(receive())))
elapsed = time.perf_counter() - start
print(f"{found / PINGS:.1f} echoes in a ping")
print(f"RESULT {PINGS} {elapsed / PINGS * 1e3:.4f}")
