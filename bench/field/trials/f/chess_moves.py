"""Train a transformer to fill in hidden moves of chess games."""

import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "fixed" in sys.argv[1:]
MOVES, PLIES, WIDTH, BATCH, ACCUMULATE, WARMUP, STEPS = 2048, 128, 768, 160, 4, 2, 20
SAVE_EVERY = 1000 if FIXED else 6


class MoveModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.moves = nn.Embedding(MOVES, WIDTH)
        self.plies = nn.Parameter(torch.zeros(PLIES, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, WIDTH // 64, 4 * WIDTH, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
        self.head = nn.Linear(WIDTH, MOVES)

    def forward(self, games: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(self.moves(games) + self.plies))


def train_step() -> None:
    for _ in range(ACCUMULATE):
        games = torch.randint(1, MOVES, (BATCH, PLIES), device="cuda")
        shown = games * (torch.rand(BATCH, PLIES, device="cuda") > 0.15)
        with torch.autocast("cuda", dtype=torch.bfloat16):
            loss = F.cross_entropy(model(shown).flatten(0, 1), games.flatten())
        (loss / ACCUMULATE).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()


def save(path: Path, step: int) -> None:
    state = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save(state, path)


torch.manual_seed(0)
with torch.device("cuda"):
    model = MoveModel()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
for _ in range(WARMUP):
    train_step()
with tempfile.TemporaryDirectory() as folder:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for step in range(1, STEPS + 1):
        train_step()
        if step % SAVE_EVERY == 0:
            save(Path(folder) / f"step-{step}.pt", step)
    torch.cuda.synchronize()
    elapsed = time.perf_counter() - start
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
