"""Triton kernels from a data pipeline, each in two versions. Prints each one's time and how far the versions differ."""

import torch
import triton
import triton.language as tl

DEVICE = "cuda"
N = 1 << 25
CHANNELS = tl.constexpr(2048)
CLIPS = 16
CLIP_SAMPLES = tl.constexpr(N // CLIPS)
PIECE = tl.constexpr(16384)
TOKENS = N // 8
HASHES = tl.constexpr(32)
PRIME = tl.constexpr(2**31 - 1)


@triton.jit
def apply_gains(x_ptr: tl.tensor, gain_ptr: tl.tensor, out_ptr: tl.tensor) -> None:
    channel = tl.program_id(0)
    time = tl.program_id(1) * 1024 + tl.arange(0, 1024)
    at = time * CHANNELS + channel
    x = tl.load(x_ptr + at)
    tl.store(out_ptr + at, x * tl.load(gain_ptr + channel))


@triton.jit
def apply_gains_v2(x_ptr: tl.tensor, gain_ptr: tl.tensor, out_ptr: tl.tensor) -> None:
    channel = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    time = tl.program_id(1)
    at = time * CHANNELS + channel
    x = tl.load(x_ptr + at)
    tl.store(out_ptr + at, x * tl.load(gain_ptr + channel))


@triton.jit
def clip_energy(x_ptr: tl.tensor, gain_ptr: tl.tensor, out_ptr: tl.tensor) -> None:
    clip = tl.program_id(0)
    total = tl.zeros((4096,), tl.float32)
    for start in range(0, CLIP_SAMPLES, 4096):
        x = tl.load(x_ptr + clip * CLIP_SAMPLES + start + tl.arange(0, 4096))
        total += x * x
    tl.store(out_ptr + clip, tl.sum(total) * tl.load(gain_ptr + clip))


@triton.jit
def clip_energy_v2(x_ptr: tl.tensor, gain_ptr: tl.tensor, out_ptr: tl.tensor) -> None:
    clip = tl.program_id(0)
    piece = tl.program_id(1) * PIECE
    total = tl.zeros((4096,), tl.float32)
    for start in range(0, PIECE, 4096):
        x = tl.load(x_ptr + clip * CLIP_SAMPLES + piece + start + tl.arange(0, 4096))
        total += x * x
    tl.atomic_add(out_ptr + clip, tl.sum(total) * tl.load(gain_ptr + clip), sem="relaxed")


@triton.jit
def lowest_hash(token_ptr: tl.tensor, key_ptr: tl.tensor, out_ptr: tl.tensor) -> None:
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    token = tl.load(token_ptr + at).to(tl.uint32).to(tl.uint64)
    prime = tl.load(key_ptr + HASHES).to(tl.uint32).to(tl.uint64)
    lowest = tl.full((512,), PRIME, tl.uint32)
    for k in range(HASHES):
        key = tl.load(key_ptr + k).to(tl.uint32).to(tl.uint64)
        hashed = (token * key + key) % prime
        lowest = tl.minimum(lowest, hashed.to(tl.uint32))
    tl.store(out_ptr + at, lowest.to(tl.int32))


@triton.jit
def lowest_hash_v2(token_ptr: tl.tensor, key_ptr: tl.tensor, out_ptr: tl.tensor) -> None:
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    token = tl.load(token_ptr + at).to(tl.uint32).to(tl.uint64)
    prime = tl.load(key_ptr + HASHES).to(tl.uint32)
    lowest = tl.full((512,), PRIME, tl.uint32)
    for k in range(HASHES):
        key = tl.load(key_ptr + k).to(tl.uint32).to(tl.uint64)
        product = token * key + key
        folded = (product.to(tl.uint32) & prime) + (product >> 31).to(tl.uint32)
        lowest = tl.minimum(lowest, tl.minimum(folded, folded - prime))
    tl.store(out_ptr + at, lowest.to(tl.int32))


@triton.jit
def leaky_rectify(x_ptr: tl.tensor, slope_ptr: tl.tensor, out_ptr: tl.tensor) -> None:
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    x = tl.load(x_ptr + at)
    tl.store(out_ptr + at, tl.where(x > 0, x, x * tl.load(slope_ptr)))


@triton.jit
def leaky_rectify_v2(x_ptr: tl.tensor, slope_ptr: tl.tensor, out_ptr: tl.tensor) -> None:
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.load(x_ptr + at)
    tl.store(out_ptr + at, tl.where(x > 0, x, x * tl.load(slope_ptr)))


def run(
    kernel: triton.JITFunction, grid: tuple[int, ...], warps: int, x: torch.Tensor, table: torch.Tensor, size: int
) -> torch.Tensor:
    out = torch.empty(size, dtype=x.dtype, device=DEVICE)
    begin, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    for _ in range(4):
        out.zero_()
        begin.record()
        kernel[grid](x, table, out, num_warps=warps)
        end.record()
    end.synchronize()
    print(f"{kernel.fn.__name__:20} {begin.elapsed_time(end) * 1000:8.1f} us")
    return out[:16384].cpu().double()


def compare(first: torch.Tensor, second: torch.Tensor) -> None:
    print(f"  largest relative difference {(first - second).abs().max() / first.abs().max():.2g}")


def main() -> None:
    torch.manual_seed(0)
    x = torch.randn(N, device=DEVICE)
    gains = torch.rand(CHANNELS.value).to(DEVICE)
    tokens = torch.randint(PRIME.value, (TOKENS,), dtype=torch.int32, device=DEVICE)
    keys = torch.randint(1, PRIME.value, (HASHES.value + 1,), dtype=torch.int32)
    keys[-1] = PRIME.value
    keys = keys.to(DEVICE)
    channels, times = CHANNELS.value, N // CHANNELS.value

    first = run(apply_gains, (channels, times // 1024), 4, x, gains, N)
    second = run(apply_gains_v2, (channels // 1024, times), 4, x, gains, N)
    compare(first, second)

    first = run(clip_energy, (CLIPS,), 8, x, gains, CLIPS)
    second = run(clip_energy_v2, (CLIPS, CLIP_SAMPLES.value // PIECE.value), 8, x, gains, CLIPS)
    compare(first, second)

    first = run(lowest_hash, (TOKENS // 512,), 4, tokens, keys, TOKENS)
    second = run(lowest_hash_v2, (TOKENS // 512,), 4, tokens, keys, TOKENS)
    compare(first, second)

    first = run(leaky_rectify, (N // 64,), 2, x, gains, N)
    second = run(leaky_rectify_v2, (N // 1024,), 2, x, gains, N)
    compare(first, second)


if __name__ == "__main__":
    main()
