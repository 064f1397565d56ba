"""Follow the demixing of a polymer blend with a semi-implicit spectral Cahn-Hilliard solver."""

import os
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
SIDE, DT, SUBSTEPS, WARMUP, FRAMES = 4096, 0.25, 40, 2, 24


@partial(jax.jit, donate_argnums=0)
def advance(spectrum: jax.Array, k2: jax.Array) -> jax.Array:
    def substep(_: int, spectrum: jax.Array) -> jax.Array:
        phase = jnp.fft.irfft2(spectrum, s=(SIDE, SIDE))
        potential = jnp.fft.rfft2(phase**3 - 3.0 * phase)
        return (spectrum - DT * k2 * potential) * (1.0 / (1.0 + DT * k2 * (2.0 + k2)))

    return jax.lax.fori_loop(0, SUBSTEPS, substep, spectrum)


ky = (2 * np.pi * np.fft.fftfreq(SIDE)).astype(np.float32)
kx = (2 * np.pi * np.fft.rfftfreq(SIDE)).astype(np.float32)
k2 = jax.device_put(ky[:, None] ** 2 + kx**2)
noise = 0.2 * (np.random.default_rng(0).random((SIDE, SIDE), np.float32) - 0.5)
spectrum = jnp.fft.rfft2(jax.device_put(noise))
for frame in range(WARMUP + FRAMES):
    if frame == WARMUP:
        spectrum.block_until_ready()
        start = time.perf_counter()
    spectrum = advance(spectrum, k2)
spectrum.block_until_ready()
elapsed = time.perf_counter() - start
print(f"strongest mode {np.abs(np.asarray(spectrum)).max() / SIDE**2:.6f}")
print(f"RESULT {FRAMES} {elapsed / FRAMES * 1e3:.4f}")
