"""Score a backlog of comment threads against eight moderation policies with a large RoBERTa."""

import time

import torch
from transformers import RobertaConfig, RobertaForSequenceClassification

BATCH, LENGTH, POLICIES, WARMUP, STEPS = 64, 512, 8, 3, 20

torch.manual_seed(0)
config = RobertaConfig(
    hidden_size=1024,
    num_hidden_layers=24,
    num_attention_heads=16,
    intermediate_size=4096,
    max_position_embeddings=LENGTH + 2,
    num_labels=POLICIES,
    attn_implementation="sdpa",
)
with torch.device("cuda"):
    model = RobertaForSequenceClassification(config).to(torch.bfloat16).eval()
backlog = torch.randint(4, config.vocab_size, (WARMUP + STEPS, BATCH, LENGTH)).pin_memory()
scores = torch.empty(WARMUP + STEPS, BATCH, POLICIES).pin_memory()
with torch.inference_mode():
    for step, threads in enumerate(backlog):
        if step == WARMUP:
            torch.cuda.synchronize()
            start = time.perf_counter()
        logits = model(input_ids=threads.to("cuda", non_blocking=True)).logits
        scores[step].copy_(logits.float().sigmoid(), non_blocking=True)
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"{(scores.amax(-1) > 0.6).sum().item()} threads sent for review")
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
