"""Transcribe handwritten lines from old ledgers with a transformer encoder and a greedy decoder."""

import sys
import time

import torch
from torch import nn
from torch.nn import functional as F

FIXED = "fixed" in sys.argv[1:]
BATCH, STRIPS, PIXELS, WIDTH, STATE, ALPHABET, LENGTH, WARMUP, STEPS = 256, 128, 512, 1024, 256, 96, 48, 3, 40


class Reader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(PIXELS, WIDTH)
        self.position = nn.Parameter(0.02 * torch.randn(STRIPS, WIDTH))
        self.encoder = nn.Sequential(
            *(nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, batch_first=True, norm_first=True) for _ in range(3))
        )
        self.project = nn.Linear(WIDTH, STATE)
        self.letters = nn.Embedding(ALPHABET, STATE)
        self.cell = nn.GRUCell(2 * STATE, STATE)
        self.head = nn.Linear(STATE, ALPHABET)

    def transcribe(self, lines: torch.Tensor) -> torch.Tensor:
        strips = self.project(self.encoder(self.embed(lines) + self.position))
        memory = strips.view(BATCH, STRIPS, 4, -1).transpose(1, 2).contiguous()
        state = strips.mean(1)
        letter = torch.zeros(BATCH, dtype=torch.long, device=lines.device)
        text = torch.empty(LENGTH, BATCH, dtype=torch.long, device=lines.device if FIXED else "cpu")
        for place in range(LENGTH):
            glimpse = F.scaled_dot_product_attention(state.view(BATCH, 4, 1, -1), memory, memory)
            state = self.cell(torch.cat([self.letters(letter), glimpse.flatten(1)], 1), state)
            letter = self.head(state).argmax(1)
            text[place] = letter
        return text.T


torch.manual_seed(0)
torch.backends.mha.set_fastpath_enabled(False)
with torch.device("cuda"):
    reader = Reader().half().eval()
    pages = torch.rand(8, BATCH, STRIPS, PIXELS, dtype=torch.half)
transcripts = []
with torch.inference_mode():
    for step in range(WARMUP + STEPS):
        if step == WARMUP:
            torch.cuda.synchronize()
            start = time.perf_counter()
        transcripts.append(reader.transcribe(pages[step % len(pages)]))
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
first = transcripts[0][0].tolist()
print(f"{BATCH * len(transcripts)} lines, the first: {''.join(chr(32 + letter % 95) for letter in first)}")
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
