"""Applies rotary position embeddings to the queries of a prompt, a chunk at a time."""

import sys

import torch
import triton
import triton.language as tl

FIXED = "fixed" in sys.argv[1:]
DEVICE = "cuda"
HEADS, HEAD_DIM = 4, 64
SYSTEM_TOKENS, PROMPT_TOKENS, CHUNK = 12, 384, 128


@triton.jit
def rotate(
    q_ptr: tl.tensor,
    angle_ptr: tl.tensor,
    out_ptr: tl.tensor,
    start: int,
    HEADS: tl.constexpr,
    HALF: tl.constexpr,
) -> None:
    token = tl.program_id(0)
    pair = tl.arange(0, HALF)[None, :]
    row = angle_ptr + (start + token) * 2 * HALF
    cos = tl.load(row + pair)
    sin = tl.load(row + HALF + pair)
    at = (token * HEADS + tl.arange(0, HEADS)[:, None]) * 2 * HALF + pair
    first = tl.load(q_ptr + at)
    second = tl.load(q_ptr + at + HALF)
    tl.store(out_ptr + at, first * cos - second * sin)
    tl.store(out_ptr + at + HALF, first * sin + second * cos)


def angle_table(positions: int) -> torch.Tensor:
    frequencies = 10000.0 ** (-torch.arange(0, HEAD_DIM, 2) / HEAD_DIM)
    angles = torch.outer(torch.arange(positions).float(), frequencies)
    return torch.cat([angles.cos(), angles.sin()], dim=1).to(DEVICE)


def main() -> None:
    torch.manual_seed(0)
    queries = torch.randn(PROMPT_TOKENS, HEADS, HEAD_DIM).to(DEVICE)
    rotated = torch.empty_like(queries)
    table = angle_table(SYSTEM_TOKENS + PROMPT_TOKENS if FIXED else PROMPT_TOKENS)
    for done in range(0, PROMPT_TOKENS, CHUNK):
        chunk, out = queries[done : done + CHUNK], rotated[done : done + CHUNK]
        rotate[(len(chunk),)](chunk, table, out, SYSTEM_TOKENS + done, HEADS, HEAD_DIM // 2)
    print(f"norm before {queries.cpu().norm():.3f}, after {rotated.cpu().norm():.3f}")


if __name__ == "__main__":
    main()
