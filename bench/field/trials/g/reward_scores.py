"""Score batches of conversations with a reward model."""

import time

import torch
import torch.nn.functional as F
from torch import nn

TOKENS, WIDTH, HEADS, DEPTH, BATCH, LENGTH, WARMUP, STEPS = 32768, 4096, 32, 6, 16, 1024, 3, 18


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.before_attention, self.before_mlp = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.before_attention(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.before_mlp(x))))


class RewardModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(TOKENS, WIDTH)
        self.positions = nn.Parameter(0.02 * torch.randn(LENGTH, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(DEPTH)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 1))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.tokens(tokens) + self.positions)[:, -1]).squeeze(1)


@torch.inference_mode()
def score() -> torch.Tensor:
    return model(torch.randint(0, TOKENS, (BATCH, LENGTH), device="cuda"))


torch.manual_seed(0)
with torch.device("cuda"):
    model = RewardModel().bfloat16().eval()
for _ in range(WARMUP):
    score()
torch.cuda.synchronize()
start = time.perf_counter()
for _ in range(STEPS):
    score()
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
