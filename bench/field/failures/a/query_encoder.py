"""Train a query encoder against passage vectors that an index service hands out."""

import subprocess
import sys

import torch
import torch.nn.functional as F
from transformers import RobertaConfig, RobertaModel

PASSAGES, WIDTH, BATCH, LENGTH, STEPS = 40_000_000, 768, 144, 384, 10
SERVICE = """
import sys
import cupy as cp

index = cp.zeros((int(sys.argv[1]), int(sys.argv[2])), dtype=cp.float16)
for line in sys.stdin:
    first, count = map(int, line.split())
    sys.stdout.buffer.write(index[first : first + count].get().tobytes())
    sys.stdout.buffer.flush()
"""


def fetch(service: subprocess.Popen[bytes], first: int, count: int) -> torch.Tensor:
    assert service.stdin and service.stdout
    service.stdin.write(f"{first} {count}\n".encode())
    service.stdin.flush()
    reply = bytearray(service.stdout.read(count * WIDTH * 2))
    return torch.frombuffer(reply, dtype=torch.float16).view(count, WIDTH).to("cuda").float()


command = [sys.executable, "-c", SERVICE, str(PASSAGES), str(WIDTH)]
with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as service:
    torch.manual_seed(0)
    config = RobertaConfig(hidden_size=WIDTH, max_position_embeddings=514)
    with torch.device("cuda"):
        encoder = RobertaModel(config, add_pooling_layer=False).train()
    optimizer = torch.optim.AdamW(encoder.parameters(), lr=2e-5)
    for step in range(STEPS):
        passages = fetch(service, step * BATCH, BATCH)
        tokens = torch.randint(3, config.vocab_size, (BATCH, LENGTH), device="cuda")
        queries = encoder(input_ids=tokens).last_hidden_state[:, 0]
        loss = F.cross_entropy(queries @ passages.T, torch.arange(BATCH, device="cuda"))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step} loss {loss.item():.3f}")
