"""Fine-tune a long-context RoBERTa to predict the marks of student essays."""

import sys
import time

import torch
from transformers import RobertaConfig, RobertaForSequenceClassification

FIXED = "fixed" in sys.argv[1:]
BATCH, TOKENS, WARMUP, STEPS = 4, 2048, 2, 18
device = torch.device("cuda")

torch.manual_seed(0)
config = RobertaConfig(
    vocab_size=32000,
    num_hidden_layers=6,
    max_position_embeddings=TOKENS + 2,
    attention_probs_dropout_prob=0.0,
    num_labels=1,
    attn_implementation="sdpa" if FIXED else "eager",
)
with device:
    model = RobertaForSequenceClassification(config).train()
    essays = torch.randint(3, config.vocab_size, (WARMUP + STEPS, BATCH, TOKENS))
    marks = torch.rand(WARMUP + STEPS, BATCH)
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, fused=True)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.1, total_iters=10)

for step, (essay, mark) in enumerate(zip(essays, marks, strict=True)):
    if step == WARMUP:
        torch.cuda.synchronize()
        start = time.perf_counter()
    with torch.autocast(device.type, torch.bfloat16):
        loss = model(input_ids=essay, labels=mark).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
    optimizer.zero_grad()
    if step % 8 == 7:
        print(f"step {step + 1}: squared error {loss.item():.4f}")
torch.cuda.synchronize()
print(f"RESULT {STEPS} {(time.perf_counter() - start) / STEPS * 1e3:.4f}")
