"""Pretrain a small Mistral on packed SMILES strings."""

import sys
import time

import torch
from transformers import AutoModelForCausalLM, MistralConfig

FIXED = "fixed" in sys.argv[1:]
WIDTH, TOKENS, BATCH, LENGTH, WARMUP, STEPS = 2048, 1024, 16, 512, 3, 14


def train_step() -> None:
    tokens = torch.randint(0, TOKENS, (BATCH, LENGTH), device="cuda")
    loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


inner = int(8 * WIDTH / 3)
if FIXED:
    inner += -inner % 64
config = MistralConfig(
    vocab_size=TOKENS,
    hidden_size=WIDTH,
    intermediate_size=inner,
    num_hidden_layers=4,
    num_attention_heads=16,
    num_key_value_heads=4,
    sliding_window=None,
    use_cache=False,
)
torch.manual_seed(0)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4, fused=True)
for _ in range(WARMUP):
    train_step()
torch.cuda.synchronize()
start = time.perf_counter()
for _ in range(STEPS):
    train_step()
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
