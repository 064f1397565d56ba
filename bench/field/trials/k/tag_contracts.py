"""Fine-tune DistilBERT to tag the clauses of contracts, up to a budget of steps."""

import sys
import time

import torch
from transformers import DistilBertConfig, DistilBertForTokenClassification

FIXED = "fixed" in sys.argv[1:]
BATCH, LENGTH, TAGS, BATCHES, EPOCHS, LOG_EVERY, WARMUP, STEPS = 48, 512, 16, 7, 5, 5, 3, 14

torch.manual_seed(0)
config = DistilBertConfig(num_labels=TAGS)
with torch.device("cuda"):
    model = DistilBertForTokenClassification(config).train()
    pages = torch.randint(1000, config.vocab_size, (BATCHES, BATCH, LENGTH))
    tags = torch.randint(TAGS, (BATCHES, BATCH, LENGTH))
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, WARMUP + STEPS)


def train_step(tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cuda", dtype=torch.bfloat16):
        loss = model(input_ids=tokens, labels=labels).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
    optimizer.zero_grad()
    return loss.detach()


done = 0
for epoch in range(EPOCHS):
    for index in torch.randperm(BATCHES).tolist():
        if done == WARMUP:
            torch.cuda.synchronize()
            start = time.perf_counter()
        loss = train_step(pages[index], tags[index])
        if not FIXED:
            torch.cuda.empty_cache()
        done += 1
        if done % LOG_EVERY == 0:
            print(f"epoch {epoch}, step {done}: loss {loss.item():.4f}")
        if done == WARMUP + STEPS:
            break
    if done == WARMUP + STEPS:
        break
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
